"""Our payload keys, which sit beside the user's."""

from li_adapter.stores.base import Json

PREFIX = "_li_"

TOKENS = "_li_tokens"  # the blob, in base64
GENERATION = "_li_generation"  # of the sparse vector; only documents have it
STAGED = "_li_staged"  # true while the blob is near-lossless
ROWS = "_li_rows"
REVISION = "_li_revision"  # random, and new with every write
TRUNCATED = "_li_truncated"  # true if some of the text has no rows
ID = "_li_id"  # the caller's id, where the point's differs
TEXT = "_li_text"
FINGERPRINT = "_li_fingerprint"  # of the content that the model encoded; absent for supplied vectors
COPIES = "_li_copies"  # a digest of the fields copied from an attached document

# Strict mode refuses filters on other fields.
INDEXES: dict[str, Json] = {
    GENERATION: {"type": "integer", "lookup": False, "range": True},
    STAGED: {"type": "bool"},
    TRUNCATED: {"type": "bool"},
}

IS_DOCUMENT: Json = {"must": [{"key": GENERATION, "range": {"gte": 0}}]}
IS_STAGED: Json = {"must": [{"key": STAGED, "match": {"value": True}}]}
IS_TRUNCATED: Json = {"must": [{"key": TRUNCATED, "match": {"value": True}}]}


def in_generation(generation: int) -> Json:
    return in_generations(generation, generation + 1)


def in_generations(first: int, end: int) -> Json:
    return {"must": [{"key": GENERATION, "range": {"gte": first, "lt": end}}]}


def has_revision(revisions: list[str]) -> Json:
    return {"must": [{"key": REVISION, "match": {"any": revisions}}]}


def without_ours(payload: Json) -> Json:
    return {key: value for key, value in payload.items() if not key.startswith(PREFIX)}
