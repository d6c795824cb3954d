"""What `create`, `attach`, `estimate` and `open` do alike before they have an index."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from li_adapter import limits
from li_adapter.errors import InputError
from li_adapter.inputs import as_count
from li_adapter.settings import ModelName, Options, RuntimeOptions, check_names
from li_adapter.stores import Database, connect
from li_adapter.sync.attaching import Attachment

_CONNECTION_OPTIONS = ("api_key", "timeout", "prefer_grpc", "shard_key", "grpc_port")


def check_options(options: Mapping[str, Any], allowed: Any) -> None:
    """Runs before anything is made, so that a bad option leaves nothing behind."""
    check_names(options, allowed)
    if options.get("threads") is not None:
        as_count(options["threads"], "threads", most=limits.MAX_THREADS)


@contextmanager
def connected(location: Any, options: RuntimeOptions) -> Iterator[Database]:
    """Connects, and lets go again if the block fails."""
    given: dict[str, Any] = dict(options)
    ours = {name: given[name] for name in _CONNECTION_OPTIONS if name in given}
    database = connect(location, **{**(given.get("client_options") or {}), **ours})
    try:
        yield database
    except BaseException:
        database.close()
        raise


@contextmanager
def attachment_to(
    location: Any,
    collection: str,
    text_field: str | None,
    image_field: str | None,
    model: ModelName | None,
    options: Options,
) -> Iterator[Attachment]:
    check_options(options, Options)
    if text_field is not None and image_field is not None:
        raise InputError("Pass text_field or image_field, not both.")
    field = image_field if text_field is None else text_field
    with connected(location, options) as database:
        yield Attachment(database, collection, field, model, options, None if field is None else text_field is None)
