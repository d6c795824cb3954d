"""Making, finding and dropping collections, or one shard key of each, through qdrant-client."""

from contextlib import suppress
from typing import override

from qdrant_client import QdrantClient, models

from li_adapter.errors import CollectionExistsError, InputError, MissingCollectionError
from li_adapter.stores.base import MULTIVECTOR, SPARSE_VECTOR, Collection, Database, Json, MultivectorLayout
from li_adapter.stores.limits import Limits
from li_adapter.stores.retries import Requester
from li_adapter.stores.server import ServerCollection
from li_adapter.stores.shared import check_name, missing, taken
from li_adapter.stores.wire import Wire

_PLACEMENT = {"shard_number", "replication_factor", "write_consistency_factor"}
_QUANTIZATIONS: dict[str | None, Json | None] = {
    None: None,
    "int8": {"scalar": {"type": "int8"}},
    "binary": {"binary": {}},
}


class ServerDatabase(Database):
    def __init__(
        self,
        client: QdrantClient,
        wire: type[Wire],
        request: Requester,
        *,
        timeout: float,
        shard_key: int | str | None,
        owns_client: bool,
    ) -> None:
        self._client = client
        self._wire = wire
        self._request = request
        self._timeout = timeout
        self._shard_key = shard_key
        self._owns_client = owns_client

    @override
    def exists(self, name: str) -> bool:
        if self._shard_key is None:
            return self._request("read", name, self._client.collection_exists, check_name(name))
        try:
            self.open(name)
        except MissingCollectionError:
            return False
        return True

    @override
    def open(self, name: str) -> Collection:
        info = self._info(name)
        if self._shard_key is not None:
            if info.config.params.sharding_method != models.ShardingMethod.CUSTOM:
                raise InputError(f"{name!r} does not use custom sharding. Leave shard_key out.")
            listed = self._request("read", name, self._client.list_shard_keys, name).shard_keys or []
            if all(description.key != self._shard_key for description in listed):
                raise missing(name, self._request.place)
        wire = self._wire(self._client, name, self._shard_key, self._timeout)
        return ServerCollection(wire, self._request, Limits.of(info))

    @override
    def create(self, name: str, *, multivector: MultivectorLayout | None = None, like: str | None = None) -> Collection:
        if self.exists(name):
            raise taken(name, self._request.place)
        settings = self._info(like).config.params.model_dump(include=_PLACEMENT) if like else {}
        settings["vectors_config"] = {MULTIVECTOR: _multivector_params(multivector)} if multivector else {}
        index = models.SparseIndexParams(datatype=models.Datatype.UINT8)
        settings["sparse_vectors_config"] = {SPARSE_VECTOR: models.SparseVectorParams(index=index)}
        if self._shard_key is None:
            self._request("manage", name, self._client.create_collection, name, **settings)
        else:
            self._add_shard_key(name, self._shard_key, settings)
        return self.open(name)

    def _add_shard_key(self, name: str, key: int | str, settings: Json) -> None:
        with suppress(CollectionExistsError):  # for other keys
            custom = models.ShardingMethod.CUSTOM
            self._request("manage", name, self._client.create_collection, name, sharding_method=custom, **settings)
        params = self._info(name).config.params
        sizes = (
            {vector: each.size for vector, each in params.vectors.items()} if isinstance(params.vectors, dict) else {}
        )
        needed = {vector: each.size for vector, each in settings["vectors_config"].items()}
        if SPARSE_VECTOR not in (params.sparse_vectors or {}) or not needed.items() <= sizes.items():
            raise InputError(f"{name!r} exists with other vectors than this index needs. Pick another name.")
        self._request("manage", name, self._client.create_shard_key, name, key)

    @override
    def drop(self, name: str) -> None:
        if not self.exists(name):
            return
        with suppress(MissingCollectionError):  # someone else, or our own first try, was quicker
            if self._shard_key is None:
                self._request("manage", name, self._client.delete_collection, name)
            else:
                self._request("manage", name, self._client.delete_shard_key, name, self._shard_key)

    @override
    def close(self) -> None:
        self._request.closed = True
        if self._owns_client:
            self._client.close()

    def _info(self, name: str) -> models.CollectionInfo:
        return self._request("read", name, self._client.get_collection, check_name(name))


def _multivector_params(layout: MultivectorLayout) -> models.VectorParams:
    return models.VectorParams.model_validate(
        {
            "size": layout.dim,
            "distance": "Dot",
            "multivector_config": {"comparator": "max_sim"},
            "datatype": layout.datatype,
            "quantization_config": _QUANTIZATIONS[layout.quantization],
            "hnsw_config": {"m": 16 if layout.graph else 0},
        }
    )
