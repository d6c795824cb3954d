"""Reads the Stanford, ConstBERT, PyLate and sentence-transformers layouts into one description.

Class names in a checkpoint are only compared, never imported.
"""

import string
from dataclasses import dataclass, replace
from typing import Any

from li_adapter.encoders import bert
from li_adapter.encoders.files import ModelFiles
from li_adapter.encoders.tokenization import Format, TextTokenizer
from li_adapter.encoders.weights import Weights
from li_adapter.errors import ModelError

PUNCTUATION = tuple(string.punctuation)
ACTIVATIONS = ("Identity", "Tanh", "GELU", "ReLU", "SiLU", "Sigmoid")  # classes of torch.nn
MIXING_WEIGHT = "doc_project.weight"

# Config entries with which transformers would fetch or import more code.
_CODE_SETTINGS = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config")


@dataclass(frozen=True)
class Projection:
    """activation(linear(x)), plus x or a second linear map of it if there is a residual."""

    weights: Weights
    width: int
    bias: bool = False
    activation: str = "Identity"
    residual: bool = False


@dataclass(frozen=True)
class Checkpoint:
    files: ModelFiles
    config: dict[str, Any]  # the backbone's
    backbone: Weights
    projections: list[Projection]
    tokenizer: TextTokenizer
    dim: int
    document_length: int
    max_length: int  # the most tokens that the backbone reads at once
    normalize: bool = True
    constbert: bool = False


def is_page_model(files: ModelFiles) -> bool:
    architectures = (files.read_json("config.json") or {}).get("architectures") or []
    modalities = (files.read_json("sentence_bert_config.json") or {}).get("modality_config") or {}
    return any(name.endswith("ForRetrieval") for name in architectures) or any("image" in key for key in modalities)


def read_checkpoint(files: ModelFiles) -> Checkpoint:
    config = files.read_json("config.json")
    if config is None:
        raise ModelError(f"{files.name} has no config.json. Pass the folder of a ColBERT checkpoint.")
    architectures = config.get("architectures") or []
    constbert = any("constbert" in name.lower() for name in architectures)
    if "AutoModel" in (config.get("auto_map") or {}) and not constbert:
        raise ModelError(
            f"{files.name} needs its own code, which li-adapter never runs. "
            "Encode with it yourself and pass vectors=, or use another model."
        )
    config = {key: value for key, value in config.items() if not key.endswith(_CODE_SETTINGS)}
    modules = files.read_json("modules.json") or []
    if any(module["type"].endswith("Dense") for module in modules):
        checkpoint = _read_modules(files, config, modules)
    elif constbert or "HF_ColBERT" in architectures or files.get("artifact.metadata"):
        checkpoint = _read_stanford(files, config, constbert=constbert)
    else:
        raise ModelError(
            f"{files.name} has no trained token projection, so its vectors would be random. "
            "Use a late-interaction model such as colbert-ir/colbertv2.0."
        )
    if not checkpoint.tokenizer.fits(config["vocab_size"], checkpoint.max_length):
        raise ModelError(f"The vocabulary or query length of {files.name} exceeds its model. Use an intact checkpoint.")
    if bert.is_plain_bert(config):
        bert.require_weights(checkpoint.backbone, config)
    return checkpoint


def _read_stanford(files: ModelFiles, config: dict[str, Any], *, constbert: bool) -> Checkpoint:
    metadata = files.read_json("artifact.metadata") or {}
    query_marker = (metadata.get("query_token_id") or "[unused0]") + " "
    document_marker = (metadata.get("doc_token_id") or "[unused1]") + " "
    query = Format(
        query_marker,
        query_marker,
        fill_length=metadata.get("query_maxlen") or 32,
        attend_to_fill=bool(metadata.get("attend_to_mask_tokens")),
    )
    document = Format(document_marker, document_marker, PUNCTUATION if metadata.get("mask_punctuation", True) else ())
    tokenizer = TextTokenizer(files, query, document)
    max_length = _max_length(config)
    weights = Weights(files)
    dim, _ = weights.require("linear.weight", None, hidden_size(config))
    document_length = min(metadata.get("doc_maxlen") or max_length, max_length)
    constbert = constbert or MIXING_WEIGHT in weights
    if constbert:
        _, document_length = weights.require(MIXING_WEIGHT, None, None)
        if not tokenizer.shortest_document_length() <= document_length <= max_length:
            weights.require(MIXING_WEIGHT, None, metadata.get("doc_maxlen") or max_length)
    projections = [Projection(weights, dim)]
    return Checkpoint(
        files, config, weights, projections, tokenizer, dim, document_length, max_length, constbert=constbert
    )


def _read_modules(files: ModelFiles, config: dict[str, Any], modules: list[dict[str, Any]]) -> Checkpoint:
    settings = files.read_json("config_sentence_transformers.json") or {}
    transformer = files.read_json("sentence_bert_config.json") or {}
    query, document = _formats(settings, transformer)
    projections: list[Projection] = []
    width = hidden_size(config)
    # Only sentence-transformers' own multi-vector saves spell out the last step.
    normalize = settings.get("model_type") != "MultiVectorEncoder"
    for module in modules:
        match _class_name(module["type"]):
            case "Transformer" | "Pooling":
                pass
            case "Dense":
                projections.append(_read_dense(files, module["path"], width))
                width = projections[-1].width
            case "Normalize":
                normalize = True
            case "MultiVectorMask":
                mask = files.read_json(module["path"], "config.json") or {}
                words, tasks = mask.get("skiplist_words") or (), mask.get("skiplist_tasks", ["document"])
                query = replace(query, skipped_words=words if "query" in tasks else ())
                document = replace(document, skipped_words=words if "document" in tasks else ())
            case _:
                raise _unsupported(files, f"the module {module['type']!r}")
    tokenizer = TextTokenizer(files, query, document, lowercase=bool(transformer.get("do_lower_case")))
    max_length = _max_length(config)
    lengths = (transformer.get("document_length"), settings.get("document_length"), transformer.get("max_seq_length"))
    document_length = min(next(filter(None, lengths), max_length), max_length)
    dim = min(width, settings.get("truncate_dim") or width)
    normalize = normalize or bool(settings.get("truncate_dim"))
    return Checkpoint(
        files, config, Weights(files), projections, tokenizer, dim, document_length, max_length, normalize
    )


def _formats(settings: dict[str, Any], transformer: dict[str, Any]) -> tuple[Format, Format]:
    """PyLate keeps its settings at the top level; sentence-transformers keeps them with its first module."""
    pylate = any(key in settings for key in ("query_prefix", "document_prefix", "query_length", "do_query_expansion"))
    fill = transformer.get("query_expansion") or settings.get("query_expansion") or {}
    if pylate and "query_expansion" not in settings | transformer and settings.get("do_query_expansion") is not False:
        attend = settings.get("attend_to_expansion_tokens", settings.get("attend_to_mask_tokens"))
        fill = {"length": settings.get("query_length") or 32, "attend": attend}
    skipped = settings.get("skiplist_words")
    if skipped is None:
        skipped = PUNCTUATION if pylate or settings.get("model_type") == "ColBERT" else ()

    def written(role: str) -> Format:
        marker = settings.get(f"{role}_prefix") or ""
        return Format(marker + ((settings.get("prompts") or {}).get(role) or "").removeprefix(marker), marker)

    query = replace(
        written("query"),
        fill_length=fill.get("length", 0),
        fill_token=fill.get("token"),
        attend_to_fill=bool(fill.get("attend")),
    )
    return query, replace(written("document"), skipped_words=skipped)


def _read_dense(files: ModelFiles, folder: str, input_width: int) -> Projection:
    config = files.read_json(folder, "config.json") or {}
    activation = config.get("activation_function", "torch.nn.Tanh")
    if not activation.startswith("torch.nn.") or _class_name(activation) not in ACTIVATIONS:
        raise _unsupported(files, f"the activation {activation!r}")
    weights = Weights(files, folder)
    width, _ = weights.require("linear.weight", config.get("out_features"), input_width)
    projection = Projection(
        weights, width, config.get("bias", True), _class_name(activation), config.get("use_residual", False)
    )
    if projection.bias:
        weights.require("linear.bias", width)
    if projection.residual and width != input_width:
        weights.require("residual.weight", width, input_width)
    return projection


def _max_length(config: dict[str, Any]) -> int:
    positions: int = config.get("max_position_embeddings") or 512
    if config["model_type"] in ("roberta", "xlm-roberta", "camembert", "mpnet"):
        return positions - 2  # their positions start after the padding id
    return positions


def hidden_size(config: dict[str, Any]) -> int:
    return int(config.get("hidden_size") or config.get("d_model") or config["dim"])


def _class_name(reference: str) -> str:
    own = reference.startswith(("sentence_transformers.", "pylate.", "torch.nn."))
    return reference.rpartition(".")[2] if own else ""


def _unsupported(files: ModelFiles, part: str) -> ModelError:
    return ModelError(
        f"{files.name} uses {part}, which li-adapter does not run. Encode with it yourself and pass vectors=."
    )
