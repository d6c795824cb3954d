"""Models that turn queries, texts and pages into rows of vectors."""

from li_adapter.encoders.base import DEFAULT_MODEL, Encoded, Encoder, ModelSpec, Overflow
from li_adapter.encoders.loading import load_encoder, resolve_model

__all__ = ["DEFAULT_MODEL", "Encoded", "Encoder", "ModelSpec", "Overflow", "load_encoder", "resolve_model"]
