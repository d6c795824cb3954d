"""Saves a Stanford checkpoint and a learned `doc_project` in ConstBERT's layout."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from safetensors.numpy import save_file

from li_adapter.encoders.checkpoint import MIXING_WEIGHT, read_checkpoint
from li_adapter.encoders.files import ModelFiles
from li_adapter.errors import InputError, ModelError

_TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "tokenizer_config.json", "special_tokens_map.json")


def save_constbert(base_model_name: str, doc_project: ArrayLike, folder: str | os.PathLike[str]) -> None:
    """Writes a new or empty folder. `doc_project` is (rows, doc_maxlen), and mixes `TextEncoder.padded_rows`."""
    base = read_checkpoint(ModelFiles.find(base_model_name))
    if base.projections[0].weights is not base.backbone:
        raise ModelError(f"ConstBERT's layout cannot hold {base.files.name}. Fit on a Stanford ColBERT checkpoint.")
    mixing = np.ascontiguousarray(doc_project, np.float32)
    shortest, longest = base.tokenizer.shortest_document_length(), base.max_length
    if mixing.ndim != 2 or not len(mixing) or not shortest <= mixing.shape[1] <= longest:
        raise InputError(f"doc_project must have shape (rows, {shortest} to {longest}), not {mixing.shape}.")
    if not np.isfinite(mixing).all():
        raise InputError("doc_project holds NaN or infinity. Fit it again with a lower learning rate.")
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use, and an index may be pinned to it. Save to a new folder.")

    folder.mkdir(parents=True, exist_ok=True)
    for name in _TOKENIZER_FILES:
        if source := base.files.get(name):
            shutil.copyfile(source, folder / name)
    weights = {key: base.backbone[key] for key in base.backbone if not key.endswith("position_ids")}
    save_file(weights | {MIXING_WEIGHT: mixing}, folder / "model.safetensors", metadata={"format": "pt"})
    metadata = (base.files.read_json("artifact.metadata") or {}) | {"doc_maxlen": mixing.shape[1]}
    (folder / "artifact.metadata").write_text(json.dumps(metadata, indent=2))
    # Last, because a folder without it is refused as a model.
    (folder / "config.json").write_text(json.dumps(base.config | {"architectures": ["ConstBERT"]}, indent=2))
