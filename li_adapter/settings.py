"""The options of `create`, `attach` and `open`."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict, get_args

from li_adapter.encoders.base import Encoder, ModelSpec, Overflow
from li_adapter.errors import InputError
from li_adapter.inputs import as_count, as_list
from li_adapter.reduction.selector import Selector
from li_adapter.stored.manifest import FORMAT, FirstStage, Manifest, Preset, Reduction, Source
from li_adapter.stored.records import StoredBytes, new_revision
from li_adapter.stores.base import Json
from li_adapter.stores.filters import to_json

type ModelName = str | os.PathLike[str]

_MOST_FIXED = 1024
_INDEX_TYPES = ("keyword", "integer", "float", "bool", "datetime", "uuid", "text", "geo")


class RuntimeOptions(TypedDict, total=False):
    """How a handle runs. None of it is stored."""

    device: str | None  # for the model; a GPU where there is one
    threads: int | None
    progress: bool
    image_folder: str | os.PathLike[str] | None  # an attached collection's image paths must lie under it
    api_key: str | None
    timeout: float | None
    prefer_grpc: bool | None
    shard_key: int | str | None
    grpc_port: int
    client_options: Mapping[str, Any]  # for QdrantClient, such as TLS settings


class IndexSettings(TypedDict, total=False):
    """What an index is made with. All of it is stored."""

    preset: Preset
    document_length: int | None
    overflow: Overflow
    filter_fields: Sequence[str] | Mapping[str, str | Json]
    pool_factor: int | None
    fixed: int | None
    fixed_only: bool
    selector: str | os.PathLike[str] | Selector | None  # a file from `li-adapter fit`
    first_stage: FirstStage | None


class Options(RuntimeOptions, IndexSettings, total=False):
    pass


def check_names(options: Mapping[str, Any], allowed: Any) -> None:
    """Refuses keys that the TypedDict `allowed` lacks."""
    if unknown := options.keys() - allowed.__optional_keys__:
        raise InputError(f"Unknown option {min(unknown)!r}. Use one of {', '.join(sorted(allowed.__optional_keys__))}.")


def one_of[T](value: T, choices: Sequence[Any], name: str) -> T:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r:.50}.")
    return value


def new_encoder(model: ModelName, options: Options, expected: ModelSpec | None = None) -> Encoder:
    from li_adapter.encoders.loading import load_encoder

    return load_encoder(
        model,
        document_length=options.get("document_length"),
        overflow=options.get("overflow") or "split",
        device=options.get("device"),
        threads=options.get("threads"),
        expected=expected,
    )


@dataclass(frozen=True)
class Plan:
    """A checked description of an index that is about to be made."""

    manifest: Manifest
    indexes: dict[str, Json] = field(default_factory=dict)  # filter fields whose type was given
    selector: Selector | None = None


def plan(model: ModelSpec | None, settings: IndexSettings, source: Source | None = None) -> Plan:
    pool_factor, fixed = settings.get("pool_factor"), settings.get("fixed")
    if settings.get("fixed_only") and fixed is None:
        raise InputError("fixed_only=True needs fixed=, the number of vectors a document.")
    given = settings.get("selector")
    selector = given if given is None or isinstance(given, Selector) else Selector.read(given)
    reduction = Reduction(
        pool_factor=None if pool_factor is None else as_count(pool_factor, "pool_factor", most=1000),
        fixed=None if fixed is None else as_count(fixed, "fixed", most=_MOST_FIXED),
        fixed_only=bool(settings.get("fixed_only")),
        selector=StoredBytes(hashlib.sha256(selector.to_bytes()).hexdigest(), chunks=1) if selector else None,
    )
    if selector and model:
        selector.check_width(model.dim)
    names, indexes = _filter_fields(settings.get("filter_fields") or ())
    manifest = Manifest(
        format=FORMAT,
        identity=new_revision(),
        preset=one_of(settings.get("preset") or "balanced", get_args(Preset.__value__), "preset"),
        model=model,
        first_stage=_first_stage(settings.get("first_stage"), model, reduction),
        reduction=reduction,
        filter_fields=names,
        source=source,
    )
    return Plan(manifest, indexes, selector)


def _first_stage(asked: FirstStage | None, model: ModelSpec | None, reduction: Reduction) -> FirstStage:
    reranks = reduction.fixed and not reduction.fixed_only
    stage: FirstStage = asked or ("multivector" if reranks else "sparse")
    if stage == "multivector" and not reduction.fixed and not (model and model.kind == "constbert"):
        raise InputError("first_stage='multivector' needs documents of a fixed size. Pass fixed=, or use ConstBERT.")
    if stage == "sparse" and reranks:
        raise InputError("fixed= does nothing for first_stage='sparse'. Add fixed_only=True, or leave one of them out.")
    return one_of(stage, get_args(FirstStage.__value__), "first_stage")


def _filter_fields(given: Sequence[str] | Mapping[str, str | Json]) -> tuple[tuple[str, ...], dict[str, Json]]:
    names = tuple(as_list(list(given) if isinstance(given, Mapping) else given, "filter_fields"))
    to_json({"must": [{"is_empty": {"key": name}} for name in names]})  # checks the paths
    indexes = {}
    for name, schema in given.items() if isinstance(given, Mapping) else ():
        indexes[name] = dict(schema) if isinstance(schema, Mapping) else {"type": getattr(schema, "value", schema)}
        one_of(indexes[name].get("type"), _INDEX_TYPES, f"The type of the filter field {name!r}")
    return names, indexes
