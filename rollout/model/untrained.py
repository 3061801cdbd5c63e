"""Tiny models with random weights. transformers builds them, so they run the same code as the 7B ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import transformers as hf
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from rollout.model.families import FAMILIES
from rollout.model.source import UNTRAINED

MakeTokenizer = Callable[[dict[str, str]], Any]  # builds the tokenizer, given the family's own special tokens

_END, _REPLY, _PAD, _UNKNOWN = "<|im_end|>", "<|im_start|>", "<|pad|>", "<|unknown|>"
_TEXT = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "initializer_range": 0.06,  # the usual 0.02 is tuned for wide models and learns slowly here
}
_VISION = {"hidden_size": 48, "intermediate_size": 96, "initializer_range": 0.04}
_QWEN_TOKENS = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    "vision_start_token": "<|vision_start|>",
    "vision_end_token": "<|vision_end|>",
}


def build_untrained(name: str, words: Sequence[str], seed: int, phrases: bool = False) -> tuple[Any, Any]:
    """A model and its processor. Each of `words` is one token, and any other text is spelt out, byte by byte.

    A word's token holds the space before it. `phrases` are instead found wherever they stand, just as they are given.
    """
    config, processor = _BUILDERS[name](partial(_tokenizer, words, phrases))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = hf.AutoModelForImageTextToText.from_config(config)
        if hasattr(getattr(model.model, "visual", None), "pos_embed"):
            torch.nn.init.normal_(model.model.visual.pos_embed.weight, std=0.5)  # or the pixels drown the position
    _start_ready_to_copy(model.get_submodule(FAMILIES[config.model_type].decoder))
    return model, processor


@torch.no_grad()
def _start_ready_to_copy(decoder: Any) -> None:
    """Starts each head attending to tokens like its own and passing them on, which SGD is slow to find alone.

    Pointing at a word and repeating one from the instruction both need it.
    """
    for layer in decoder.layers:
        attention = layer.self_attn
        if attention.k_proj.weight.shape == attention.q_proj.weight.shape:
            attention.k_proj.weight.lerp_(attention.q_proj.weight, 0.7)
            attention.o_proj.weight.copy_(0.3 * attention.v_proj.weight.T)
        layer.mlp.down_proj.weight.mul_(0.25)


def _tokenizer(words: Sequence[str], phrases: bool, image_tokens: dict[str, str]) -> Any:
    special = [_PAD, _UNKNOWN, _END, _REPLY, *image_tokens.values()]
    pieces = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    if phrases:
        core = Tokenizer(models.BPE(_numbered(pieces), []))
        core.pre_tokenizer, core.decoder = as_bytes, decoders.ByteLevel()
        core.add_tokens(list(dict.fromkeys(word for word in words if len(word) > 1 and not word.isdigit())))
    else:
        forms = [form for word in words for form in ([word, word.capitalize()] if word.isalpha() else [word])]
        pieces += [as_bytes.pre_tokenize_str(f" {form}")[0][0] for form in forms]
        core = Tokenizer(models.BPE(_numbered(pieces), [], ignore_merges=True))
        core.normalizer = normalizers.Prepend(" ")  # so that a word is the same token at the start of a reply
        core.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(r" ?\w+"), "isolated"), as_bytes])
        core.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", 1, 0)])
    core.add_special_tokens(special)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token=_PAD, unk_token=_UNKNOWN, eos_token=_END, extra_special_tokens=image_tokens
    )


def _numbered(pieces: Sequence[str]) -> dict[str, int]:
    return {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}


def _chat_template(image: str) -> str:
    """No role names: each token saved is a few percent of the tiny model's cost."""
    return (
        "{% for message in messages %}{% if message.role == 'assistant' %}" + _REPLY + "{% endif %}"
        "{% for part in message.content %}{{ '" + image + "' if part.type == 'image' else part.text }}{% endfor %}"
        "{% if message.role == 'assistant' %}" + _END + "{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}" + _REPLY + "{% endif %}"
    )


def _text_config(tokenizer: Any, **more: Any) -> dict[str, Any]:
    ids = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    return _TEXT | ids | {"vocab_size": len(tokenizer), "tie_word_embeddings": True} | more


def _qwen(
    make_tokenizer: MakeTokenizer, classes: tuple[Any, Any, Any], patch: int, vision: dict[str, Any], frames: int = 1
) -> tuple[Any, Any]:
    config_class, processor_class, video_class = classes
    tokenizer = make_tokenizer(_QWEN_TOKENS)
    rope = {"rope_type": "default", "rope_theta": 1_000_000.0, "mrope_section": [6, 5, 5]}
    patches = {"patch_size": patch, "temporal_patch_size": frames}
    config = config_class(
        text_config=_text_config(tokenizer, head_dim=32, rope_parameters=rope),
        vision_config=_VISION
        | patches
        | {"depth": 1, "num_heads": 2, "out_hidden_size": _TEXT["hidden_size"]}
        | vision,
        tie_word_embeddings=True,
        **{f"{name}_id": tokenizer.convert_tokens_to_ids(token) for name, token in _QWEN_TOKENS.items()},
    )
    size = {"shortest_edge": (2 * patch) ** 2, "longest_edge": 64 * (2 * patch) ** 2}
    processor = processor_class(
        image_processor=hf.Qwen2VLImageProcessor(size=size, image_mean=[0.8] * 3, image_std=[0.4] * 3, **patches),
        tokenizer=tokenizer,
        video_processor=video_class(),
        chat_template=_chat_template("<|vision_start|><|image_pad|><|vision_end|>"),
    )
    return config, processor


def _qwen3(make_tokenizer: MakeTokenizer) -> tuple[Any, Any]:
    classes = (hf.Qwen3VLConfig, hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor)
    return _qwen(make_tokenizer, classes, 16, {"num_position_embeddings": 14 * 14, "deepstack_visual_indexes": [0]})


def _qwen25(make_tokenizer: MakeTokenizer) -> tuple[Any, Any]:
    classes = (hf.Qwen2_5_VLConfig, hf.Qwen2_5_VLProcessor, hf.Qwen2VLVideoProcessor)
    # SGLang takes a patch of any other size than the real model's for a finished embedding.
    return _qwen(make_tokenizer, classes, 14, {"fullatt_block_indexes": [0]}, frames=2)


def _qwen2(make_tokenizer: MakeTokenizer) -> tuple[Any, Any]:
    classes = (hf.Qwen2VLConfig, hf.Qwen2VLProcessor, hf.Qwen2VLVideoProcessor)
    vision = {"embed_dim": 48, "hidden_size": _TEXT["hidden_size"], "mlp_ratio": 2}
    config, processor = _qwen(make_tokenizer, classes, 14, vision)
    config.text_config.num_key_value_heads = 2  # real models share keys between heads, so one tiny model must
    return config, processor


def _smolvlm(make_tokenizer: MakeTokenizer) -> tuple[Any, Any]:
    tokens = {
        "image_token": "<image>",
        "fake_image_token": "<fake_token_around_image>",
        "global_image_token": "<global-img>",
        "end_of_utterance_token": "<end_of_utterance>",
    }
    tokenizer = make_tokenizer(tokens)
    config = hf.Idefics3Config(
        text_config=_text_config(tokenizer, model_type="llama"),
        vision_config=_VISION | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 128, "patch_size": 16},
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        tie_word_embeddings=True,
    )
    edge = {"longest_edge": 128}
    images = hf.Idefics3ImageProcessor(size=edge, max_image_size=edge, do_image_splitting=False)
    return config, hf.Idefics3Processor(images, tokenizer, image_seq_len=16, chat_template=_chat_template("<image>"))


_BUILDERS = dict(zip(UNTRAINED, (_qwen3, _qwen25, _qwen2, _smolvlm), strict=True))
