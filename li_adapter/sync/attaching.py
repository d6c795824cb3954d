"""`attach`: makes, resumes or replaces the index that follows an application's collection."""

import os
from dataclasses import dataclass, replace
from typing import Any

from li_adapter.encoders.base import DEFAULT_MODEL, Encoder
from li_adapter.errors import CollectionExistsError, InputError
from li_adapter.parts import Parts
from li_adapter.reduction import stored_selector
from li_adapter.settings import ModelName, Options, Plan, new_encoder, plan
from li_adapter.stored import locating
from li_adapter.stored.catalog import Catalog
from li_adapter.stored.manifest import Manifest, Source
from li_adapter.stores.base import Database
from li_adapter.stores.shared import check_name
from li_adapter.sync.marks import all_marks
from li_adapter.sync.text_field import checked_field


@dataclass(frozen=True)
class Attachment:
    """What the caller asked for. Whatever was left out is as the present index has it, or else the default."""

    database: Database
    collection: str
    field: str | None
    model: ModelName | None
    options: Options
    field_holds_images: bool | None = None  # None if the caller did not say

    def open(self, replacing: bool) -> Parts:
        """The index to sync: the present one if it is as asked, or else a new one."""
        if locating.catalog_in(self.database, self.collection):
            raise InputError(f"{self.collection!r} is a late-interaction index already. Use open, not attach.")
        catalogs = locating.attached_catalogs(self.database, self.collection)
        current = locating.serving(catalogs)
        wanted, encoder = self.plan(current)
        others = [catalog for catalog in catalogs if catalog is not current]
        if current and not (difference := _difference(current.manifest, wanted.manifest)):
            return Parts(self.database, self._with_filter_fields(current, wanted), self.options, encoder)
        if current and not replacing:
            raise InputError(
                f"{self.collection!r} is attached with {difference}. "
                "Pass replace=True (--replace) to build the new index beside it and swap."
            )
        for catalog in others:
            if not _difference(catalog.manifest, wanted.manifest) and _epoch(catalog) > _epoch(current):
                return Parts(self.database, catalog, self.options, encoder)
            self.database.drop(catalog.collection.name)
        return Parts(self.database, self._make(wanted, current), self.options, encoder)

    def plan(self, catalog: Catalog | None) -> tuple[Plan, Encoder]:
        documents = self.database.open(self.collection)
        options: Options = self.options
        if catalog and (current := catalog.manifest).model and current.source:
            options = _inherited(catalog, options, same_model=self.model in (None, current.model.name)) | options
            if self._keeps_model(current, options):
                encoder = new_encoder(current.model.name, options, expected=current.model)
            else:
                encoder = new_encoder(self.model or current.model.name, options)
            known = current.source.field if self.field in (None, current.source.field) else None
        else:
            encoder, known = new_encoder(self.model or DEFAULT_MODEL, options), None
        reads_images = encoder.spec.kind == "pages"
        if self.field is not None and self.field_holds_images not in (None, reads_images):
            reads, other = ("image", "text") if reads_images else ("text", "page")
            raise InputError(f"{encoder.spec.name} encodes {reads}s. Pass {reads}_field=, or use a {other} model.")
        field = known or checked_field(documents, self.field, reads_images)
        return plan(encoder.spec, options, Source(self.collection, field)), encoder

    def _keeps_model(self, current: Manifest, options: Options) -> bool:
        """A name stays at the revision that the index pinned, however its repository has moved on."""
        spec = current.model
        asked = (os.fspath(self.model or "") or None, options.get("document_length"), options.get("overflow"))
        return spec is not None and asked in [(name, spec.document_length, spec.overflow) for name in (None, spec.name)]

    def _make(self, wanted: Plan, current: Catalog | None) -> Catalog:
        manifest = wanted.manifest
        assert manifest.source is not None and manifest.model is not None  # noqa: PT018
        name = next(n for n in locating.token_names(self.collection) if not current or n != current.collection.name)
        source = replace(manifest.source, epoch=_epoch(current) + 1, serving=current is None)
        made = locating.make(
            self.database,
            check_name(name),
            replace(manifest, source=source),
            manifest.model.dim,
            wanted.indexes,
            wanted.selector,
        )
        made = made or locating.catalog_in(self.database, name)  # another machine may have been first
        if made is None or _difference(made.manifest, manifest):
            raise CollectionExistsError(f"The collection {name!r} is in the way of the tokens. Rename or delete it.")
        return made

    def _with_filter_fields(self, current: Catalog, wanted: Plan) -> Catalog:
        for field, schema in wanted.indexes.items():
            current.collection.create_payload_index(field, schema)
        if wanted.manifest.filter_fields != current.manifest.filter_fields:
            current.update_manifest(replace(current.manifest, filter_fields=wanted.manifest.filter_fields))
        return current


def promote(parts: Parts) -> None:
    """Once a replacement is whole, lets it serve and drops what it replaces. Other handles then move over to it."""
    manifest = parts.catalog.refresh_if_stale().manifest
    if manifest.source is None:
        return
    if not manifest.source.serving:
        if not all_marks(parts.tokens):
            return
        parts.catalog.update_manifest(replace(manifest, source=replace(manifest.source, serving=True)))
    for catalog in locating.attached_catalogs(parts.database, manifest.source.collection):
        if _epoch(catalog) < manifest.source.epoch:
            parts.database.drop(catalog.collection.name)


def drop_tokens(database: Database, collection: str) -> None:
    for catalog in locating.attached_catalogs(database, collection):
        database.drop(catalog.collection.name)


def _epoch(catalog: Catalog | None) -> int:
    return catalog.manifest.source.epoch if catalog and catalog.manifest.source else -1


def _inherited(catalog: Catalog, asked: Options, same_model: bool) -> Options:
    """The present index's settings, less those that depend on one that the caller changes."""
    manifest = catalog.manifest
    reduction = manifest.reduction
    fixed = asked.get("fixed", reduction.fixed)
    fixed_only = asked.get("fixed_only", reduction.fixed_only and fixed is not None)
    settings: Options = {
        "preset": manifest.preset,
        "filter_fields": manifest.filter_fields,
        "pool_factor": reduction.pool_factor,
        "fixed": fixed,
        "fixed_only": fixed_only,
    }
    if manifest.model and same_model:
        settings |= {"document_length": manifest.model.document_length, "overflow": manifest.model.overflow}
        if "selector" not in asked:
            settings["selector"] = stored_selector(catalog)
        if (fixed, fixed_only) == (reduction.fixed, reduction.fixed_only):
            settings["first_stage"] = manifest.first_stage
    return settings


def _difference(stored: Manifest, wanted: Manifest) -> str | None:
    def traits(manifest: Manifest) -> dict[str, Any]:
        model, source = manifest.model, manifest.source
        return {
            "the model": model and model.name,
            "the model revision": model and model.revision,
            "document_length": model and model.document_length,
            "overflow": model and model.overflow,
            "the field": source and source.field,
            "preset": manifest.preset,
            "first_stage": manifest.first_stage,
            **vars(manifest.reduction),
            "selector": manifest.reduction.selector and manifest.reduction.selector.digest[:12],
        }

    asked = traits(wanted)
    return next(
        (f"{name} {was!r}, not {asked[name]!r}" for name, was in traits(stored).items() if was != asked[name]), None
    )
