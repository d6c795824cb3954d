"""Estimates from a sample what attaching will cost. Nothing here writes."""

import random
import time

from li_adapter.codec.training import PRESET_BITS
from li_adapter.content import encode_contents
from li_adapter.errors import InputError
from li_adapter.results import Estimate
from li_adapter.source import SourceDocuments
from li_adapter.stored import locating
from li_adapter.sync.attaching import Attachment

_SAMPLED_FROM = 20_000
_SAMPLED = 48
_SAMPLED_PAGES = 4
_TOKEN_HEADER_BYTES = 4
# Measured on ColBERTv2: a token's share of the sparse vector and its index, and a point's keys and padding.
_POSTING_BYTES = 7
_POSTING_MEMORY_BYTES = 3
_POINT_BYTES = 300
_POINT_MEMORY_BYTES = 100


def estimate(attachment: Attachment) -> Estimate:
    current = locating.serving(locating.attached_catalogs(attachment.database, attachment.collection))
    wanted, encoder = attachment.plan(current)
    manifest, reads_images = wanted.manifest, encoder.spec.kind == "pages"
    assert manifest.source is not None
    documents = attachment.database.open(attachment.collection)
    source = SourceDocuments(documents, manifest.source.field, reads_images, attachment.options.get("image_folder"))
    ids = [record.id for record in documents.scroll(None, False, _SAMPLED_FROM)[0]]
    chosen = random.Random(0).sample(ids, min(len(ids), _SAMPLED_PAGES if reads_images else _SAMPLED))
    contents = [
        c for _, payload in documents.fetch(chosen, [source.selector]) if (c := source.content_or_none(payload))
    ]
    if not contents:
        raise InputError(f"{attachment.collection!r} has no documents to estimate from. Add some first.")
    encode_contents(encoder, contents[:1])  # loads the model
    start = time.perf_counter()
    lengths = [len(encoded.rows) for encoded in encode_contents(encoder, contents)]
    seconds = time.perf_counter() - start

    count = documents.count()
    scale = count / len(chosen)
    reduction, dim = manifest.reduction, encoder.spec.dim
    factor = (reduction.pool_factor or 1) * (wanted.selector.factor if wanted.selector else 1)
    lengths = [max(1, int(length / factor)) for length in lengths]
    fixed_rows = scale * sum(min(length, reduction.fixed or length) for length in lengths)
    rows = fixed_rows if reduction.fixed_only else scale * sum(lengths)
    blobs = rows * (dim * PRESET_BITS[manifest.preset] / 8 + _TOKEN_HEADER_BYTES) * 4 / 3  # base64
    finding_disk, finding_memory = rows * _POSTING_BYTES, rows * _POSTING_MEMORY_BYTES
    if manifest.first_stage == "multivector":
        finding_disk = finding_memory = fixed_rows * dim * 2  # float16
    return Estimate(
        field=manifest.source.field,
        documents=count,
        sampled=len(chosen),
        rows=round(rows),
        hours=seconds * scale / 3600,
        disk_bytes=round(blobs + finding_disk + count * _POINT_BYTES),
        memory_bytes=round(finding_memory + count * _POINT_MEMORY_BYTES),
    )
