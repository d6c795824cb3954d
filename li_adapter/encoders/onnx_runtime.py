"""Runs a text checkpoint on the CPU in ONNX Runtime, from an export that is made once and cached."""

import os
from pathlib import Path

import onnxruntime

from li_adapter.arrays import Floats, Ints
from li_adapter.encoders.checkpoint import Checkpoint
from li_adapter.encoders.files import cached_folder, first_line
from li_adapter.errors import ModelError

MODEL_FILE = "model.onnx"
_EXPORT_VERSION = 1  # raise it whenever an export would come out differently
_MOST_THREADS = 16


class OnnxRuntime:
    batch_tokens = 512
    padding_share = 0.0  # padding changes the last bits of attention, which int8 rounding would magnify

    def __init__(self, path: Path, threads: int | None) -> None:
        try:
            self._session = start_session(path, threads)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise ModelError(f"Cannot load {path}: {first_line(error)}. Delete its folder to export again.") from error

    def __call__(self, ids: Ints, attention: Ints) -> Floats:
        rows: Floats = self._session.run(None, {"ids": ids, "attention": attention})[0]
        return rows


def cached_export(checkpoint: Checkpoint, threads: int | None) -> Path | None:
    """Returns None for a model that cannot be exported."""

    def build(folder: Path) -> None:
        from li_adapter.encoders.onnx_export import export

        export(checkpoint, folder, threads)

    path = cached_folder(f"onnx/{checkpoint.files.revision}-{_EXPORT_VERSION}", build) / MODEL_FILE
    return path if path.exists() else None


def start_session(model: Path, threads: int | None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or min(os.process_cpu_count() or 1, _MOST_THREADS)
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leaves the cores to the search
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
