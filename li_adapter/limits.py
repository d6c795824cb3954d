"""Limits on what callers pass. Filters, files and images state theirs beside their parsers."""

MAX_DIM = 4096
MAX_MAGNITUDE = 1e6  # of a vector's component
MAX_DOCUMENT_ROWS = 131_072
MAX_DOCUMENT_VALUES = 2**24  # rows times width: a staged document then fits a server's default 32 MiB request
MAX_DOCUMENT_CHARACTERS = 500_000
MAX_QUERY_ROWS = 4096
MAX_QUERY_CHARACTERS = 20_000
MAX_BATCH = 1_000_000  # documents, ids or queries in one call
MAX_HITS = 100_000  # k plus offset, candidates, and documents to rerank
MAX_ID_CHARACTERS = 4096
MAX_PAYLOAD_BYTES = 8_000_000
MAX_PAYLOAD_DEPTH = 24
MAX_THREADS = 4096


def most_document_rows(dim: int) -> int:
    return min(MAX_DOCUMENT_ROWS, MAX_DOCUMENT_VALUES // dim)
