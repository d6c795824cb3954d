"""Writes tiny, seeded, random page models, using the real classes. Every writer returns its folder's path."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

DIM = 32
_LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_DECODER = _LAYERS | {"num_key_value_heads": 1, "head_dim": 16, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_VISION = _LAYERS | {"image_size": 32, "patch_size": 8}
_TILE_TOKENS = ["<global-img>", *(f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7))]
_TEMPLATE = (
    "{% for message in messages %}{% for part in message['content'] %}"
    "{% if part['type'] == 'image' %}User:<image>Describe the image.{% else %}Query: {{ part['text'] }}"
    "{{ '<end_of_utterance>' * 10 }}{% endif %}{% endfor %}{% endfor %}"
)


def _tokenizer(*special):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<pad>", "<bos>", "<eos>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(["Query: Question: Describe the image. where is the red square table"], trainer)
    return hf.TokenizersBackend(
        tokenizer_object=tokenizer,
        pad_token="<pad>",
        bos_token="<bos>",
        eos_token="<eos>",
        extra_special_tokens=list(special),
    )


def _save(folder, model_class, config, processor):
    torch.manual_seed(0)
    model_class(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def write_colpali(folder):
    """A page is a 4 x 4 grid."""
    images = hf.SiglipImageProcessor(size={"height": 32, "width": 32})
    images.image_seq_length = 16
    processor = hf.ColPaliProcessor(images, _tokenizer())
    backbone = hf.PaliGemmaConfig(
        text_config=_DECODER | {"model_type": "gemma", "vocab_size": len(processor.tokenizer)},
        vision_config=_VISION | {"vision_use_head": False},
        image_token_index=processor.image_token_id,
        projection_dim=32,
        hidden_size=32,
    )
    return _save(folder, hf.ColPaliForRetrieval, hf.ColPaliConfig(vlm_config=backbone, embedding_dim=DIM), processor)


def write_colqwen2(folder):
    """A page has one row for each square of 16 pixels, and at most 64."""
    tokenizer = _tokenizer("<|image_pad|>", "<|vision_start|>", "<|vision_end|>", "<|im_start|>", "<|im_end|>")
    images = hf.Qwen2VLImageProcessor(patch_size=8, size={"shortest_edge": 16 * 16, "longest_edge": 64 * 16 * 16})
    processor = hf.ColQwen2Processor(images, tokenizer)
    rope = {"rope_type": "default", "rope_theta": 10_000.0, "mrope_section": [2, 3, 3]}
    backbone = hf.Qwen2VLConfig(
        text_config=_DECODER | {"vocab_size": len(tokenizer), "rope_parameters": rope},
        vision_config={"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 2, "patch_size": 8},
        image_token_id=processor.image_token_id,
        vision_start_token_id=tokenizer.convert_tokens_to_ids("<|vision_start|>"),
    )
    return _save(folder, hf.ColQwen2ForRetrieval, hf.ColQwen2Config(vlm_config=backbone, embedding_dim=DIM), processor)


def _tiling(processor_class, **options):
    """Cuts a page into at most 3 x 3 tiles of 2 x 2 rows each."""
    images = hf.Idefics3ImageProcessor(size={"longest_edge": 96}, max_image_size={"longest_edge": 32})
    return processor_class(images, _tokenizer(*_TILE_TOKENS), image_seq_len=4, **options)


def write_colmodernvbert(folder):
    processor = _tiling(hf.ColModernVBertProcessor)
    marks = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "cls_token_id": 1, "sep_token_id": 2}
    backbone = hf.ModernVBertConfig(
        text_config=_LAYERS | marks | {"vocab_size": len(processor.tokenizer)},
        vision_config=_VISION,
        image_token_id=processor.image_token_id,
        pixel_shuffle_factor=2,
    )
    config = hf.ColModernVBertConfig(vlm_config=backbone, embedding_dim=DIM)
    return _save(folder, hf.ColModernVBertForRetrieval, config, processor)


def write_colsmol(folder):
    from sentence_transformers import MultiVectorEncoder

    processor = _tiling(hf.Idefics3Processor, chat_template=_TEMPLATE)
    config = hf.Idefics3Config(
        text_config=_DECODER | {"model_type": "llama", "vocab_size": len(processor.tokenizer)},
        vision_config=_VISION,
        image_token_id=processor.image_token_id,
        pad_token_id=0,
    )
    backbone = _save(folder / "backbone", hf.Idefics3Model, config, processor)
    MultiVectorEncoder(backbone, local_files_only=True).save(str(folder), create_model_card=False)  # adds a projection
    return str(folder)
