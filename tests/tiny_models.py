"""Writes tiny, seeded, random checkpoints in each layout. Every writer returns its folder's path, as a string.

Token embeddings outweigh the rest of these models, so a text scores highest against texts that share its words.
Only the ModernBERT backbone needs torch.
"""

import json
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import AddedToken, BertWordPieceTokenizer, Tokenizer, models, pre_tokenizers, processors, trainers

HIDDEN = 64
POSITIONS = 128

_WORDS = """
the of and to in is it that for on with as are was by at from be this or an not what how why when where who which do
does can you we they have has will about more than into after before first last new old long short big small good
tea coffee milk water bread cheese apple orange rice soup salt sugar recipe cook bake boil oven kitchen green black
red blue white oak elm pine tree forest leaf river sea ocean mountain rain snow sun moon star planet earth fire wind
cat dog bird fish horse whale bee animal city house road train car ship bridge engine manual repair wheel light
book page word text document query search index vector token model python code file data server answer question
doctor cell blood heart brain cancer vaccine virus health study music piano song game ball king queen war history
money bank price school child day night year time people world work make use find grow live eat drink run sleep
"""
_CHARACTERS = string.ascii_lowercase + string.digits
VOCABULARY = [
    *("[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *string.punctuation,
    *_CHARACTERS,
    *(f"##{piece}" for piece in (*_CHARACTERS, "ing", "ed", "er", "ly")),
    *_WORDS.split(),
]
_SPECIAL_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}


def write_stanford(folder, *, dim=32, seed=0, **metadata):
    """`metadata` overrides entries of artifact.metadata, such as doc_maxlen=64 and query_maxlen=32."""
    return _write_stanford(Path(folder), "HF_ColBERT", dim, seed, {"doc_maxlen": 64} | metadata)


def write_constbert(folder, *, dim=32, rows=32, doc_maxlen=64, seed=0):
    mixing = _normal(np.random.default_rng([seed, 1]), rows, doc_maxlen)
    metadata = {"doc_maxlen": doc_maxlen}
    return _write_stanford(Path(folder), "ConstBERT", dim, seed, metadata, {"doc_project.weight": mixing})


def write_pylate(folder, *, dim=32, seed=0, modern=False, **settings):
    """`modern` gives a ModernBERT with a byte-level vocabulary. `settings` override PyLate's."""
    folder, random = Path(folder), np.random.default_rng(seed)
    tokenizer = _byte_level() if modern else _wordpiece()
    tokenizer.add_tokens(["[Q] ", "[D] "])
    _write_tokenizer(folder, tokenizer, "PreTrainedTokenizerFast" if modern else "BertTokenizer")
    if modern:
        _write_modernbert(folder, tokenizer, seed)
    else:
        save_file(_write_bert_config(folder, tokenizer, "BertModel", random), folder / "model.safetensors")
    _write_dense(folder / "1_Dense", random, HIDDEN, dim)
    _write_modules(folder, {"": "sentence_transformers.models.Transformer", "1_Dense": "pylate.models.Dense.Dense"})
    _write_json(folder / "sentence_bert_config.json", {"max_seq_length": 63, "do_lower_case": False})
    defaults = {
        "model_type": "ColBERT",
        "query_prefix": "[Q] ",
        "document_prefix": "[D] ",
        "query_length": 32,
        "document_length": 64,
        "attend_to_expansion_tokens": False,
        "skiplist_words": list(string.punctuation),
    }
    _write_json(folder / "config_sentence_transformers.json", defaults | settings)
    return str(folder)


def write_sentence_transformers(folder, *, dim=32, seed=0):
    """Uses what the layout allows: a prompt in words, attended fill, and two projections with bias and residual."""
    folder, random = Path(folder), np.random.default_rng(seed)
    tokenizer = _wordpiece()
    tokenizer.add_special_tokens([AddedToken("[D]", normalized=False)])
    _write_tokenizer(folder, tokenizer)
    save_file(_write_bert_config(folder, tokenizer, "BertModel", random), folder / "model.safetensors")
    _write_dense(folder / "1_Dense", random, HIDDEN, HIDDEN, bias=True, activation="activation.GELU", residual=True)
    _write_dense(folder / "2_Dense", random, HIDDEN, dim, residual=True)
    _write_json(folder / "3_MultiVectorMask/config.json", {"skiplist_words": [".", ",", "the"]})
    _write_json(folder / "4_Normalize/config.json", {"module_input_name": "token_embeddings"})
    modules = {
        "": "base.modules.transformer.Transformer",
        "1_Dense": "base.modules.dense.Dense",
        "2_Dense": "base.modules.dense.Dense",
        "3_MultiVectorMask": "multi_vector_encoder.modules.multi_vector_mask.MultiVectorMask",
        "4_Normalize": "base.modules.normalize.Normalize",
    }
    _write_modules(folder, {path: f"sentence_transformers.{name}" for path, name in modules.items()})
    expansion = {"strategy": "min", "length": 16, "attend": True}
    _write_json(folder / "sentence_bert_config.json", {"document_length": 64, "query_expansion": expansion})
    settings = {"model_type": "MultiVectorEncoder", "prompts": {"query": "query: ", "document": "[D] "}}
    _write_json(folder / "config_sentence_transformers.json", settings)
    return str(folder)


def write_plain_bert(folder, *, seed=0):
    """A backbone with no projection, which li-adapter refuses."""
    folder, tokenizer = Path(folder), _wordpiece()
    _write_tokenizer(folder, tokenizer)
    weights = _write_bert_config(folder, tokenizer, "BertModel", np.random.default_rng(seed))
    save_file(weights, folder / "model.safetensors")
    return str(folder)


def _write_stanford(folder, architecture, dim, seed, metadata, more_weights=None):
    random, tokenizer = np.random.default_rng(seed), _wordpiece()
    _write_tokenizer(folder, tokenizer)
    backbone = _write_bert_config(folder, tokenizer, architecture, random)
    weights = {f"bert.{key}": value for key, value in backbone.items()}
    weights["linear.weight"] = _normal(random, dim, HIDDEN)
    save_file(weights | (more_weights or {}), folder / "model.safetensors")
    defaults = {"query_maxlen": 32, "dim": dim, "mask_punctuation": True, "attend_to_mask_tokens": False}
    _write_json(folder / "artifact.metadata", defaults | metadata)
    return str(folder)


def _write_bert_config(folder, tokenizer, architecture, random):
    """Returns weights that fit the config."""
    config = {
        "architectures": [architecture],
        "model_type": "bert",
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": HIDDEN,
        "intermediate_size": 2 * HIDDEN,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": POSITIONS,
        "type_vocab_size": 2,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
    }
    _write_json(folder / "config.json", config)
    weights = {
        "embeddings.word_embeddings.weight": _normal(random, config["vocab_size"], HIDDEN, scale=1),
        "embeddings.position_embeddings.weight": _normal(random, POSITIONS, HIDDEN, scale=0.2),
        "embeddings.token_type_embeddings.weight": _normal(random, 2, HIDDEN),
    }
    linears, norms = {"pooler.dense": (HIDDEN, HIDDEN)}, ["embeddings.LayerNorm"]
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            linears[f"{layer}.attention.{name}"] = (HIDDEN, HIDDEN)
        linears[f"{layer}.intermediate.dense"] = (2 * HIDDEN, HIDDEN)
        linears[f"{layer}.output.dense"] = (HIDDEN, 2 * HIDDEN)
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]
    for name, shape in linears.items():
        weights |= {f"{name}.weight": _normal(random, *shape), f"{name}.bias": _normal(random, shape[0])}
    for name in norms:
        weights |= {f"{name}.weight": 1 + _normal(random, HIDDEN), f"{name}.bias": _normal(random, HIDDEN)}
    return weights


def _write_modernbert(folder, tokenizer, seed):
    import torch
    from transformers import ModernBertConfig, ModernBertModel

    roles = {"pad": "[PAD]", "cls": "[CLS]", "bos": "[CLS]", "sep": "[SEP]", "eos": "[SEP]"}
    config = ModernBertConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=HIDDEN,
        intermediate_size=2 * HIDDEN,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=POSITIONS,
        local_attention=16,
        **{f"{role}_token_id": tokenizer.token_to_id(token) for role, token in roles.items()},
    )
    torch.manual_seed(seed)
    ModernBertModel(config).save_pretrained(folder)


def _write_dense(folder, random, inputs, outputs, *, bias=False, activation="linear.Identity", residual=False):
    config = {"in_features": inputs, "out_features": outputs, "bias": bias, "use_residual": residual}
    _write_json(folder / "config.json", config | {"activation_function": f"torch.nn.modules.{activation}"})
    weights = {"linear.weight": _normal(random, outputs, inputs)}
    if bias:
        weights["linear.bias"] = _normal(random, outputs)
    if residual and inputs != outputs:
        weights["residual.weight"] = _normal(random, outputs, inputs)
    save_file(weights, folder / "model.safetensors")


def _write_modules(folder, types):
    modules = [{"idx": n, "name": str(n), "path": path, "type": types[path]} for n, path in enumerate(types)]
    _write_json(folder / "modules.json", modules)


def _wordpiece():
    return Tokenizer.from_str(BertWordPieceTokenizer({token: n for n, token in enumerate(VOCABULARY)}).to_str())


def _byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=list(_SPECIAL_TOKENS.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([_WORDS], trainer)
    ends = [(token, tokenizer.token_to_id(token)) for token in ("[CLS]", "[SEP]")]
    tokenizer.post_processor = processors.TemplateProcessing(single="[CLS] $A [SEP]", special_tokens=ends)
    return tokenizer


def _write_tokenizer(folder, tokenizer, tokenizer_class="BertTokenizer"):
    settings = {"tokenizer_class": tokenizer_class, "model_max_length": POSITIONS, **_SPECIAL_TOKENS}
    _write_json(folder / "tokenizer_config.json", settings)
    tokenizer.save(str(folder / "tokenizer.json"))


def _normal(random, *shape, scale=0.06):
    return random.normal(0, scale, shape).astype(np.float32)


def _write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
