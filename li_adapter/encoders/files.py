"""A model's files, from a folder or from one commit on the Hugging Face hub, and our cache of what they yield."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from li_adapter.errors import ModelError

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")

# What a folder's revision covers. Stored indexes hold the digest, so this list cannot change.
_PINNED_FILES = (
    "*.jinja",
    "*.model",
    "*.safetensors",
    "*config.json",
    "added_tokens.json",
    "artifact.metadata",
    "config_sentence_transformers.json",
    "modules.json",
    "pytorch_model*.bin",
    "special_tokens_map.json",
    "tokenizer.json",
    "vocab.txt",
)


def cache_folder() -> Path:
    if chosen := os.environ.get("LI_ADAPTER_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "li-adapter"


def cached_folder(key: str, build: Callable[[Path], None]) -> Path:
    """Returns a folder in the cache, which `build` fills on first use. It appears whole or not at all."""
    target = cache_folder() / key
    if target.is_dir():
        return target
    from filelock import FileLock

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.is_dir():
                with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                    draft = Path(scratch) / "draft"
                    draft.mkdir()
                    build(draft)
                    draft.rename(target)
    except OSError as error:
        raise ModelError(f"Cannot write {target}: {error.strerror}. Set LI_ADAPTER_CACHE to another folder.") from error
    return target


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


@dataclass(frozen=True)
class ModelFiles:
    name: str  # a hub name, or a folder's absolute path
    commit: str | None = None  # None for a folder

    @classmethod
    def find(cls, name: str) -> ModelFiles:
        """Takes a folder if there is one of that name; otherwise the cached commit, or else the hub's newest."""
        folder = Path(name).expanduser()
        if name and os.path.isdir(folder):  # noqa: PTH112 (false, not an error, for names that no file can have)
            return cls(str(folder.resolve()))
        if folder.is_absolute() or name.startswith("."):
            raise ModelError(f"There is no model folder at {name}. Check the path, or pass a Hugging Face name.")
        from huggingface_hub import try_to_load_from_cache

        with _hub_errors(name):
            cached = try_to_load_from_cache(name, "config.json")
            config = Path(cached) if isinstance(cached, str) else _download(name, "config.json", "main")
        return cls(name, config.parent.name)

    @classmethod
    def pinned(cls, name: str, revision: str) -> ModelFiles:
        """Takes the name and revision that an index stores."""
        if Path(name).is_absolute():
            return cls.find(name)
        if not re.fullmatch(r"[0-9a-f]{40}", revision):
            raise ModelError(f"The stored revision of {name!r}, {revision!r}, is not a commit. Rebuild the index.")
        return cls(name, revision)

    @cached_property
    def revision(self) -> str:
        if self.commit:
            return self.commit
        root = Path(self.name)
        folders = {root, *(root / self.checked(module["path"]) for module in self.read_json("modules.json") or [])}
        paths = {path for folder in folders for pattern in _PINNED_FILES for path in folder.glob(pattern)}
        digest = hashlib.sha256()
        for relative in sorted(path.relative_to(root).as_posix() for path in paths):
            with (root / relative).open("rb") as file:
                digest.update(relative.encode() + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def checked(self, relative: str) -> PurePosixPath:
        path = PurePosixPath(relative)
        if path.is_absolute() or ".." in path.parts:
            raise ModelError(f"{self.name} names a file outside itself, {relative!r}. Use another checkpoint.")
        return path

    def get(self, *parts: str) -> Path | None:
        """Returns a file's local path, downloading it if need be, or None if the model has no such file."""
        relative = self.checked(PurePosixPath(*parts).as_posix()).as_posix()
        if self.commit:
            with _hub_errors(self.name):
                return self._fetch(relative, self.commit)
        path = Path(self.name, relative)
        return path if path.is_file() else None

    def read_json(self, *parts: str) -> Any:
        path = self.get(*parts)
        try:
            return json.loads(path.read_bytes()) if path else None
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{path} is not valid JSON: {first_line(error)}. Restore the file.") from error

    def _fetch(self, relative: str, commit: str) -> Path | None:
        from huggingface_hub import constants

        # The hub's own look-up imports its HTTP client, which would be a third of a cold search.
        snapshot = Path(constants.HF_HUB_CACHE, f"models--{self.name.replace('/', '--')}", "snapshots", commit)

        def in_cache(file: str) -> Path | None:
            return snapshot / file if (snapshot / file).is_file() else None

        if path := in_cache(relative):
            return path
        # Remembering what a commit lacks keeps later loads off the network.
        absent = cache_folder() / "absent" / hashlib.sha256(f"{self.name}/{commit}/{relative}".encode()).hexdigest()
        if absent.exists():
            return None
        from huggingface_hub import errors

        try:
            return _download(self.name, relative, commit)
        except errors.EntryNotFoundError as error:
            # A mirror's plain 404 arrives wrapped, as if the hub were out of reach.
            answers = [cause for cause in (error, error.__cause__) if isinstance(cause, errors.HfHubHTTPError)]
            if answers and answers[0].response.status_code == 404 and in_cache("config.json"):
                with suppress(OSError):
                    absent.parent.mkdir(parents=True, exist_ok=True)
                    absent.touch()
            elif not any(map(in_cache, _WEIGHT_FILES)):  # they are fetched last, so offline they mark a whole model
                raise
        return None


def _download(name: str, relative: str, revision: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    class Silent(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})

    return Path(hf_hub_download(name, relative, revision=revision, tqdm_class=Silent))


@contextmanager
def _hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # the hub's errors, and those of its HTTP client, share no other base
        raise ModelError(
            f"Cannot get the model {name!r} from Hugging Face: {first_line(error.__cause__ or error)}. "
            "Check the name, the connection and HF_TOKEN, or pass a folder."
        ) from error
