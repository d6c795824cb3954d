"""Making requests through qdrant-client: retrying what may pass, and naming what will not without leaking a key."""

import random
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from http import HTTPStatus
from json import JSONDecodeError
from time import sleep
from typing import Any, Literal, NamedTuple

import grpc
import httpx
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from li_adapter.errors import LateIndexError, StoreError
from li_adapter.stores.shared import missing, taken, unusable

BACKOFF_SECONDS = (0.05, 0.3, 1.5)  # one for each retry
MAX_THROTTLED_SECONDS = 180  # Qdrant's rate limits refill in a minute

type Access = Literal["read", "write", "manage"]

_RIGHTS: dict[Access, str] = {
    "read": "a key with read access (r) to it",
    "write": "a key with write access (rw) to it",
    "manage": "the admin key, or a token with global manage access (m)",
}
_GRPC_STATUSES = {
    grpc.StatusCode.UNAUTHENTICATED: HTTPStatus.UNAUTHORIZED,
    grpc.StatusCode.PERMISSION_DENIED: HTTPStatus.FORBIDDEN,
    grpc.StatusCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    grpc.StatusCode.ALREADY_EXISTS: HTTPStatus.CONFLICT,
    grpc.StatusCode.RESOURCE_EXHAUSTED: HTTPStatus.TOO_MANY_REQUESTS,
    grpc.StatusCode.INTERNAL: HTTPStatus.INTERNAL_SERVER_ERROR,
    grpc.StatusCode.UNKNOWN: HTTPStatus.INTERNAL_SERVER_ERROR,
    grpc.StatusCode.CANCELLED: HTTPStatus.SERVICE_UNAVAILABLE,
    grpc.StatusCode.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED: HTTPStatus.REQUEST_TIMEOUT,
}
_TRANSIENT = {408, 429, 500, 502, 503, 504}
_TOO_LARGE = re.compile(r"split your request|larger than allowed|larger than max|message length too large")
_OVER_LIMIT = re.compile(r"Limit exceeded \d|Condition size limit|Filter condition limit|has a limit of \d+ indices")
_MISSING = re.compile(r"Collection .* (doesn't exist|not found)|Shard key .* (not found|does not exist)", re.IGNORECASE)


class TooLargeError(StoreError):
    """A smaller request might pass."""


class OverLimitError(StoreError):
    """A request broke one of strict mode's caps."""


class _Failure(NamedTuple):
    status: int
    reason: str
    retry_after: float = 0

    @property
    def too_large(self) -> bool:
        return self.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or bool(_TOO_LARGE.search(self.reason))


class Requester:
    """Runs requests to one Qdrant. They must be safe to repeat."""

    def __init__(
        self, place: str, secrets: Iterable[str] = (), lock: AbstractContextManager[Any] | None = None
    ) -> None:
        self.place = place
        self.closed = False
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._lock = lock or nullcontext()

    def __call__[**P, R](
        self, access: Access, name: str, request: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        backoffs = iter(BACKOFF_SECONDS)
        throttled = 0.0
        while True:
            if self.closed:
                raise StoreError(f"The index in {self.place} is closed. Open it again.")
            try:
                with self._lock:
                    return request(*args, **kwargs)
            except Exception as error:
                failure = _diagnose(error)
                unconverted = isinstance(error, TypeError | ValueError | OverflowError) and failure.status == 0
            # From here on no exception is being handled, so none, with its request and headers, is chained to ours.
            failure = failure._replace(reason=self._redact(failure.reason))
            if unconverted:
                raise unusable(name, ValueError(failure.reason))
            if failure.retry_after:
                throttled += failure.retry_after
                pause = failure.retry_after if throttled <= MAX_THROTTLED_SECONDS else None
            else:
                pause = next(backoffs, None) if failure.status in _TRANSIENT and not failure.too_large else None
            if pause is None:
                raise self._explain(failure, access, name)
            sleep(pause * random.uniform(1, 1.25))  # so that clients do not come back together

    def _redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return "".join(filter(str.isprintable, " ".join(text.split())))[:400].removesuffix(".")

    def _explain(self, failure: _Failure, access: Access, name: str) -> LateIndexError:
        status, reason, _ = failure
        refused = f"{self.place} refused {f'to {access} {name!r}' if name else 'a request'} ({reason})."
        if _MISSING.search(reason):
            return missing(name, self.place)
        if access == "manage" and "already exists" in reason:
            return taken(name, self.place)
        if failure.too_large:
            return TooLargeError(f"{refused} Raise the server's request size or rate limit, or store less in a point.")
        if _OVER_LIMIT.search(reason):
            return OverLimitError(f"{refused} Ask for less, or raise that limit in the collection's strict mode.")
        if field := re.search(r'Index required but not found for \\?"(.+?)\\?" of one of the .*?\[(.*?)\]', reason):
            return StoreError(
                f"{name!r} is in strict mode and cannot filter on {field[1]!r}, which has no payload index. "
                f"Create one of type {field[2]}, or filter on another field."
            )
        if status in _TRANSIENT and status != HTTPStatus.TOO_MANY_REQUESTS:
            return StoreError(
                f"{self.place} is unreachable or failing, after {len(BACKOFF_SECONDS) + 1} tries ({reason}). "
                "Check the URL and the server, or raise the timeout."
            )
        fixes: dict[int, str] = {
            HTTPStatus.UNAUTHORIZED: " The API key is missing or wrong: pass the right one as api_key.",
            HTTPStatus.FORBIDDEN: f" Check the API key: this needs {_RIGHTS[access]}.",
            HTTPStatus.NOT_FOUND: " Check that the URL is Qdrant's.",
            HTTPStatus.TOO_MANY_REQUESTS: " Slow down, or raise the rate limit.",
        }
        if "Shard key not specified" in reason:
            return StoreError(f"{refused} The collection has custom sharding: pass shard_key.")
        return StoreError(refused + fixes.get(status, ""))


def _diagnose(error: Exception) -> _Failure:
    """Describes an error of either protocol or of local mode. The status is 0 if no request was made."""
    match error:
        case ResourceExhaustedResponse():
            return _Failure(HTTPStatus.TOO_MANY_REQUESTS, error.message, max(error.retry_after_s, 1))
        case UnexpectedResponse():
            try:
                reason = str(error.structured()["status"]["error"])
            except ValueError, LookupError, TypeError:  # a proxy's page, or Qdrant's plain-text refusal of a key
                reason = f"HTTP {error.status_code}: {error.content.decode(errors='replace')}"
            return _Failure(error.status_code or 0, reason)
        case ResponseHandlingException(source=httpx.TransportError() as source):
            return _Failure(HTTPStatus.SERVICE_UNAVAILABLE, f"{type(source).__name__}: {source}")
        case ResponseHandlingException(source=RuntimeError() as source):
            return _Failure(HTTPStatus.BAD_REQUEST, str(source))
        case ResponseHandlingException() | JSONDecodeError():
            return _Failure(HTTPStatus.NOT_FOUND, "the answer is not in Qdrant's format")
        case grpc.RpcError():
            return _Failure(_GRPC_STATUSES.get(error.code(), HTTPStatus.BAD_REQUEST), error.details() or "")
        case TimeoutError():
            return _Failure(HTTPStatus.REQUEST_TIMEOUT, str(error))
    is_about_collection = re.match(r"Collection .* (not found|already exists)", str(error))
    return _Failure(HTTPStatus.BAD_REQUEST if is_about_collection else 0, str(error))
