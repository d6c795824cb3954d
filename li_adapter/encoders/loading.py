"""Pins a model by its name, and loads the one that an index has pinned."""

import os
from dataclasses import asdict
from numbers import Integral
from pathlib import Path

from li_adapter.encoders.base import DEFAULT_MODEL, Encoder, ModelSpec, Overflow
from li_adapter.encoders.checkpoint import Checkpoint, is_page_model, read_checkpoint
from li_adapter.encoders.files import ModelFiles
from li_adapter.encoders.runtimes import Runtimes
from li_adapter.encoders.text import ConstBertEncoder, TextEncoder
from li_adapter.errors import InputError, LateIndexError, ModelError

type ModelName = str | os.PathLike[str]

_COLBERT_V2_LENGTH = 300  # its published results use 300 tokens, though its metadata says 180


def load_encoder(
    name: ModelName,
    *,
    document_length: int | None = None,
    overflow: Overflow = "split",
    device: str | None = None,
    threads: int | None = None,
    expected: ModelSpec | None = None,
) -> Encoder:
    """Checks a model and returns its encoder, which reads the weights on first use.

    With `expected`, that revision is loaded, with its length and overflow, and any difference is an error.
    A folder with the same files under another path is the same model.
    """
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"model must be a Hugging Face name or a folder, not {name!r}.")
    if overflow not in ("split", "truncate"):
        raise InputError(f"overflow must be 'split' or 'truncate', not {overflow!r}.")
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise InputError(f"threads must be a positive integer, not {threads!r}.")
    name = os.fspath(name)
    if expected is None:
        return _open(ModelFiles.find(name), document_length, overflow, device, threads)

    if name == expected.name:
        files = ModelFiles.pinned(name, expected.revision)
    elif Path(name).expanduser().is_dir():
        files = ModelFiles.find(name)
    else:
        raise _mismatch(expected, name, "another model")
    encoder = _open(
        files,
        expected.document_length if document_length is None else document_length,
        expected.overflow if overflow == "split" else overflow,
        device,
        threads,
    )
    stored = asdict(expected)
    for field, value in asdict(encoder.spec).items():
        if field != "name" and value != stored[field]:
            raise _mismatch(expected, files.name, f"whose {field} is {value!r}, not {stored[field]!r}")
    return encoder


def _open(
    files: ModelFiles, document_length: int | None, overflow: Overflow, device: str | None, threads: int | None
) -> Encoder:
    try:
        checkpoint = None if is_page_model(files) else read_checkpoint(files)
        revision = files.revision
    except LateIndexError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, OSError) as error:
        raise ModelError(f"Cannot read the settings of {files.name}: {error!r}. Use an intact checkpoint.") from error
    if checkpoint is None:
        from li_adapter.encoders.pages import PageEncoder

        return PageEncoder(files.name, revision, device=device, threads=threads)
    spec = ModelSpec(
        name=files.name,
        revision=revision,
        kind="constbert" if checkpoint.constbert else "text",
        dim=checkpoint.dim,
        document_length=_document_length(checkpoint, document_length),
        overflow=overflow,
        tokenization=checkpoint.tokenizer.digest(),
    )
    encoder_class = ConstBertEncoder if checkpoint.constbert else TextEncoder
    encoder = encoder_class(checkpoint, spec, Runtimes(checkpoint, device, threads))
    encoder.check_backbone()
    return encoder


def _document_length(checkpoint: Checkpoint, asked: int | None) -> int:
    name = checkpoint.files.name
    if asked is None:
        asked = _COLBERT_V2_LENGTH if name == DEFAULT_MODEL else checkpoint.document_length
    if checkpoint.constbert and asked != checkpoint.document_length:
        raise InputError(f"{name} reads exactly {checkpoint.document_length} tokens. Leave document_length out.")
    shortest, longest = checkpoint.tokenizer.shortest_document_length(), checkpoint.max_length
    if not isinstance(asked, Integral) or not shortest <= asked <= longest:
        raise InputError(f"document_length must be an integer from {shortest} to {longest} for {name}, not {asked!r}.")
    return int(asked)


def _mismatch(expected: ModelSpec, name: str, difference: str) -> ModelError:
    return ModelError(
        f"The index was built with {expected.name!r}, but got {name!r}, {difference}. "
        "Use the model and settings that it was built with, or build a new index."
    )
