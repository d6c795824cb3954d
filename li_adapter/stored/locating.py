"""Makes and finds the collection that holds an index's tokens."""

from collections.abc import Mapping
from contextlib import suppress

from li_adapter.errors import CollectionExistsError, InputError, LateIndexError, MissingCollectionError
from li_adapter.reduction.selector import Selector
from li_adapter.stored import fields, ids
from li_adapter.stored.catalog import Catalog
from li_adapter.stored.manifest import Manifest, Width
from li_adapter.stored.records import StoredBytes, claim_record
from li_adapter.stores.base import Collection, Database, Json, MultivectorLayout, Sparse

_MOST_OWN_POINTS = 16  # that interrupted creations leave: the width and selectors


def token_names(source: str) -> tuple[str, str]:
    """An attached index lives in the first. Each replacement is built in the one that is free."""
    return f"{source}__li", f"{source}__li2"


def catalog_in(database: Database, name: str) -> Catalog | None:
    with suppress(MissingCollectionError):
        collection = database.open(name)
        if found := collection.fetch([ids.MANIFEST]):
            return Catalog(collection, Manifest.parse(found[0].payload))
    return None


def attached_catalogs(database: Database, source: str) -> list[Catalog]:
    """The indexes attached to a collection, oldest first."""
    found = (catalog_in(database, name) for name in token_names(source) if len(name) <= 255)
    epochs = {
        catalog: attachment.epoch
        for catalog in found
        if catalog and (attachment := catalog.manifest.source) and attachment.collection == source
    }
    return sorted(epochs, key=epochs.__getitem__)


def serving(catalogs: list[Catalog]) -> Catalog | None:
    return next((c for c in reversed(catalogs) if c.manifest.source and c.manifest.source.serving), None)


def find(database: Database, name: str) -> Catalog:
    collection = database.open(name)
    if catalog := catalog_in(database, name):
        if source := catalog.manifest.source:
            raise InputError(f"{name!r} holds the tokens of {source.collection!r}. Open {source.collection!r} instead.")
        return catalog
    if catalog := serving(attached_catalogs(database, name)):
        return catalog
    fix = "Its creation was interrupted: run create again." if _is_unfinished(collection) else "Run attach to add them."
    raise MissingCollectionError(f"The collection {name!r} has no late-interaction tokens. {fix}")


def make(
    database: Database,
    name: str,
    manifest: Manifest,
    dim: int | None,
    indexes: Mapping[str, Json],
    selector: Selector | None = None,
) -> Catalog | None:
    """Makes an index, or finishes one that was interrupted. Returns None if the name holds something else."""
    if selector:
        dim = dim or selector.dim
        selector.check_width(dim)
    layout = None
    if dim and manifest.first_stage == "multivector":
        # Supplied vectors may be of any scale, and float16 would overflow.
        layout = MultivectorLayout(dim, datatype="float16" if manifest.model else "float32")
    source = manifest.source
    try:
        collection = database.create(name, multivector=layout, like=source.collection if source else None)
    except CollectionExistsError:
        collection = database.open(name)
        if not _is_unfinished(collection):
            return None
    for field, schema in {**fields.INDEXES, **indexes}.items():
        collection.create_payload_index(field, schema)
    if dim and claim_record(collection, ids.WIDTH, Width(dim)).dim != dim:
        raise CollectionExistsError(f"{name!r} is half made, for another vector width. Delete it, or use that width.")
    if selector:
        StoredBytes.write(collection, selector.to_bytes())
    # The manifest comes last, so an index that has one is whole.
    return Catalog(collection, manifest) if claim_record(collection, ids.MANIFEST, manifest) == manifest else None


def _is_unfinished(collection: Collection) -> bool:
    """Whether a collection has our sparse vector, and neither a manifest nor a document."""
    records, more = collection.scroll(None, False, _MOST_OWN_POINTS)
    if more is not None or any(id == ids.MANIFEST or not ids.is_ours(id) for id, _ in records):
        return False
    try:
        collection.search([Sparse([0], [1.0])], 1)
    except LateIndexError:
        return False
    return True
