"""The names and shapes of BERT's weights, which most late-interaction checkpoints are built on."""

from typing import Any

from li_adapter.encoders.weights import Weights


def is_plain_bert(config: dict[str, Any]) -> bool:
    return (
        config["model_type"] == "bert"
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )


def stored_key(weights: Weights, key: str) -> str:
    """Finds a weight with or without the backbone's prefix, and under the name that early checkpoints gave it."""
    prefixed = f"bert.{key}" if "bert.embeddings.word_embeddings.weight" in weights else key
    early = prefixed.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")
    return early if early in weights else prefixed


def require_weights(weights: Weights, config: dict[str, Any]) -> None:
    hidden, inner = config["hidden_size"], config["intermediate_size"]

    def require(name: str, *shape: int | None) -> None:
        weights.require(stored_key(weights, f"{name}.weight"), *shape)
        if not name.endswith("_embeddings"):
            weights.require(stored_key(weights, f"{name}.bias"), shape[0])

    require("embeddings.word_embeddings", config.get("vocab_size"), hidden)
    require("embeddings.position_embeddings", config.get("max_position_embeddings", 512), hidden)
    require("embeddings.token_type_embeddings", None, hidden)
    require("embeddings.LayerNorm", hidden)
    for number in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{number}"
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            require(f"{layer}.attention.{name}", hidden, hidden)
        require(f"{layer}.attention.output.LayerNorm", hidden)
        require(f"{layer}.intermediate.dense", inner, hidden)
        require(f"{layer}.output.dense", hidden, inner)
        require(f"{layer}.output.LayerNorm", hidden)
