"""Every error and warning raised on purpose. A message names the cause and the fix, on one line."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PACKAGE = (f"{Path(__file__).parent}{os.sep}",)


class LateIndexError(Exception):
    """The base of every error that li-adapter raises on purpose."""


class InputError(LateIndexError, ValueError):
    """An argument or a file cannot be used as given."""


class MissingDocumentError(LateIndexError, LookupError):
    """No document has this id, or it fails the filter."""


class ModelError(LateIndexError):
    """A model cannot be loaded, or is not the one that the index was built with."""


class StoreError(LateIndexError):
    """Qdrant refused a request or could not be reached."""


class MissingCollectionError(StoreError):
    """There is no collection of that name."""


class CollectionExistsError(StoreError):
    """The name is taken."""


class DamagedIndexError(LateIndexError):
    """Something stored in Qdrant is not what li-adapter wrote."""

    @classmethod
    def of(cls, what: str, cause: object) -> DamagedIndexError:
        return cls(
            f"{what} is damaged ({str(cause)[:200]}). Restore the collection from a snapshot, or build it again."
        )


class MissingExtraError(LateIndexError, ImportError):
    """An optional dependency is not installed."""


class LateIndexWarning(UserWarning):
    """A result is usable but incomplete, such as when text was cut or documents await a sync."""


def warn(message: str) -> None:
    """Points at the caller's line, however deep in the package it is called."""
    warnings.warn(message, LateIndexWarning, skip_file_prefixes=_PACKAGE)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turns a failed import in the block into an error that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed. Install the '{extra}' extra: "
            f'pip install ".[{extra}]" in a clone of li-adapter.'
        ) from error
