"""Tiny random models with the structure, tokenizer style and template behaviour of real families.

`build("qwen3", folder)` writes one. It needs only torch and transformers.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers
from families import templates
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from calib.verbal.prompts import PROMPTS

WINDOW = 24  # shorter than any prompt, so that a mask which ignores it shows
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 1024,
    "initializer_range": 0.1,
}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": WINDOW}
LLAMA_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN = {"rope_type": "yarn", "rope_theta": 1.5e5, "factor": 8.0, "original_max_position_embeddings": 128}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHATML = ("<|im_start|>", "<|im_end|>")
THINK = ("<think>", "</think>")


@dataclass(frozen=True)
class Family:
    model_type: str
    config: dict = field(default_factory=dict)
    hub_tokenizer: str | None = None  # the real one, with its template, in place of all that follows
    template: str = ""
    start: str | None = None
    end: str = ""
    special: tuple[str, ...] = ()
    label: str = "PreTrainedTokenizerFast"  # `tokenizer_class`
    digits: int | None = 1  # in one byte-level token; None for a SentencePiece tokenizer


FAMILIES = {
    "llama3.1": Family(
        "llama",
        {"rope_parameters": LLAMA_ROPE},
        template=templates.LLAMA,
        start="<|begin_of_text|>",
        end="<|eot_id|>",
        special=("<|start_header_id|>", "<|end_header_id|>"),
        digits=3,
    ),
    "qwen2.5": Family(
        "qwen2", template=templates.QWEN2, end="<|im_end|>", special=CHATML, label="Qwen2Tokenizer"
    ),
    "qwen3": Family(
        "qwen3", template=templates.QWEN3, end="<|im_end|>", special=CHATML + THINK, label="Qwen2Tokenizer"
    ),
    "r1-distill": Family(
        "llama",
        template=templates.R1,
        start="<|begin|>",
        end="<|finish|>",
        special=("<|User|>", "<|Assistant|>", *THINK),
        label="LlamaTokenizerFast",
        digits=3,
    ),
    "gpt-oss": Family(
        "gpt_oss",
        ALTERNATING | {"num_local_experts": 4, "num_experts_per_tok": 2, "rope_parameters": YARN},
        template=templates.HARMONY,
        end="<|return|>",
        special=("<|start|>", "<|end|>", "<|channel|>", "<|message|>"),
        digits=3,
    ),
    "gemma3": Family(
        "gemma3",
        ALTERNATING | {"query_pre_attn_scalar": 32},
        template=templates.GEMMA,
        start="<bos>",
        end="<end_of_turn>",
        special=("<start_of_turn>", "<pad>", "<unk>", "<mask>", "<image>"),
        label="GemmaTokenizer",
        digits=None,
    ),
    "ministral": Family(
        "ministral",
        ALTERNATING,
        template=templates.MINISTRAL,
        start="<s>",
        end="</s>",
        special=("[INST]", "[/INST]"),
        label="LlamaTokenizer",
    ),
    "smollm3": Family("smollm3", {"no_rope_layer_interval": 2}, "HuggingFaceTB/SmolLM3-3B"),
    "granite4": Family(
        "granitemoehybrid",
        {"layer_types": ["attention"] * 2, "num_local_experts": 0, "num_experts_per_tok": 0}
        | {"shared_intermediate_size": 96, "position_embedding_type": "rope", "mamba_n_heads": 8}
        | {"embedding_multiplier": 12, "residual_multiplier": 0.26, "logits_scaling": 4},
        "ibm-granite/granite-4.0-350m",
    ),
}


def build(name, folder, **sizes):
    """Write the family's model into `folder`, and return that as text. `sizes` replace those of `SIZES`."""
    family, folder = FAMILIES[name], Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary, end = write_tokenizer(family, folder)
    tokens = {"vocab_size": vocabulary, "eos_token_id": end, "bos_token_id": None, "pad_token_id": None}
    options = SIZES | family.config | tokens | sizes
    if family.hub_tokenizer:  # the vocabulary is most of the model
        options |= {"tie_word_embeddings": True}
    if family.model_type == "gemma3":  # it takes images too
        vision = VISION | {"image_size": 28, "patch_size": 14}
        options = {"text_config": options, "vision_config": vision, "mm_tokens_per_image": 4}
        options |= {"eos_token_id": end, "initializer_range": SIZES["initializer_range"]}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family.model_type, **options)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


def write_tokenizer(family, folder):
    """Returns the size of the vocabulary, and the end token."""
    if family.hub_tokenizer:
        from huggingface_hub import hf_hub_download

        for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
            (folder / name).write_bytes(Path(hf_hub_download(family.hub_tokenizer, name)).read_bytes())
        backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        end = json.loads((folder / "tokenizer_config.json").read_text())["eos_token"]
        return backend.get_vocab_size(), backend.token_to_id(end)
    backend = _byte_level(family.digits) if family.digits else _sentence_piece()
    backend.add_special_tokens([*filter(None, (family.start, family.end)), *family.special])
    backend.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": family.label, "bos_token": family.start, "eos_token": family.end}
    if family.digits:
        config |= {"unk_token": None, "pad_token": family.end}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": family.template}))
    return backend.get_vocab_size(), backend.token_to_id(family.end)


def _corpus():
    prompts = (turn["content"] for turn in PROMPTS["brief"].messages("Why?", "digit"))
    return [*prompts, "Confidence: low medium high", *map(str, range(101))]


def _byte_level(digits):
    backend = Tokenizer(models.BPE())
    words = Regex(WORDS.replace("DIGITS", rf"\p{{N}}{{1,{digits}}}"))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(words, "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        _corpus(), trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    )
    return backend


def _sentence_piece():
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Split(Regex(r"▁?\p{L}+|[\s\S]"), "isolated")
    corpus = [text.replace(" ", "▁") for text in _corpus()]
    trained.train_from_iterator(corpus, trainers.BpeTrainer(show_progress=False))
    model = json.loads(trained.to_str())["model"]
    pieces = [*model["vocab"], *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(vocabulary, list(map(tuple, model["merges"])), byte_fallback=True))
    backend.normalizer = normalizers.Replace(" ", "▁")
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return backend
