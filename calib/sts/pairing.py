"""Whether a drafter can draft for a target, decided from their configurations before weights are loaded."""

from dataclasses import dataclass
from typing import Any

from calib.errors import InputError
from calib.models.loading import context_length, load_tokenizer, read_model_config, resolve_model
from calib.sts.backbones import DSPARK_MODELS
from calib.sts.records import MAX_BLOCK_SIZE

DEFAULT_BLOCK_SIZE = 7
ATTENTION_LAYERS = {"full_attention", "sliding_attention"}


@dataclass(frozen=True)
class Pair:
    target: str
    draft: str
    is_dspark: bool
    block_size: int
    max_length: int  # the most positions that both models have
    trust_remote_code: bool

    def fits(self, tokens: int) -> bool:
        """Whether a text of so many tokens, and a block after it, has positions in both models."""
        return tokens + self.block_size <= self.max_length

    def check_room(self, max_tokens: int) -> None:
        if not self.fits(1 + max_tokens):
            raise InputError(
                f"These models have {self.max_length:,} positions for prompt and answer. Lower --max-tokens."
            )


def check_pair(
    target: str, draft: str, block_size: int | None = None, *, trust_remote_code: bool = False
) -> Pair:
    target_config, draft_config = (
        read_model_config(name, trust_remote_code=trust_remote_code) for name in (target, draft)
    )
    _check_causal(target, target_config, "The target must be a causal language model")
    if is_dspark := (draft_config.get("architectures") or [""])[0] in DSPARK_MODELS:
        _check_dspark(draft, draft_config, _text_config(target_config))
        if block_size not in (None, draft_config["block_size"]):
            raise InputError(
                f"{draft} drafts blocks of {draft_config['block_size']}. Leave out --block-size."
            )
        block_size = draft_config["block_size"]
    else:
        rule = f"A drafter must be a {', a '.join(DSPARK_MODELS)} or a causal language model"
        _check_causal(draft, draft_config, rule)
        _check_vocabulary(target, draft, trust_remote_code)
    return Pair(
        resolve_model(target),
        resolve_model(draft),
        is_dspark,
        block_size or DEFAULT_BLOCK_SIZE,
        min(context_length(target_config), context_length(draft_config)),
        trust_remote_code,
    )


def _text_config(config: dict[str, Any]) -> dict[str, Any]:
    """A model that also takes images keeps its language model's sizes apart."""
    return config.get("text_config") or config


def _check_causal(name: str, config: dict[str, Any], rule: str) -> None:
    from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING

    kind = config.get("model_type", "")
    model = MODEL_FOR_CAUSAL_LM_MAPPING.get(CONFIG_MAPPING[kind], None) if kind in CONFIG_MAPPING else None
    architecture = (config.get("architectures") or [getattr(model, "__name__", kind or "unknown")])[0]
    if model is None or architecture != model.__name__:
        raise InputError(f"{name} has the architecture {architecture}. {rule} that transformers knows.")
    # The cache holds keys and values by position, and relies on the model taking its mask as it is.
    if (
        model._is_stateful
        or not model._supports_attention_backend
        or {*(_text_config(config).get("layer_types") or ())} - ATTENTION_LAYERS
    ):
        raise InputError(
            f"{name} has the architecture {architecture}, whose layers are not all plain attention. "
            "Choose a model of a family such as Qwen3, Llama or Mistral."
        )


def _check_dspark(name: str, config: dict[str, Any], target: dict[str, Any]) -> None:
    def refuse(reason: str) -> InputError:
        return InputError(f"The drafter {name} {reason}. Choose a released DSpark drafter and its target.")

    for key in ("block_size", "target_layer_ids", "markov_rank", "enable_confidence_head"):
        if not config.get(key):
            raise refuse(f"has no {key} in its config.json")
    for key in ("enable_moe_block", "hidden_size_per_layer_input"):
        if config.get(key):
            raise refuse(f"sets {key}, which is not supported")
    if config.get("mask_token_id") is None:
        raise refuse("has no mask_token_id in its config.json")
    if (head := config.get("markov_head_type", "vanilla")) != "vanilla":
        raise refuse(f"has a {head} Markov head, and only vanilla is supported")
    if config["block_size"] > MAX_BLOCK_SIZE:
        raise refuse(f"drafts blocks of more than {MAX_BLOCK_SIZE} tokens")
    try:
        DSPARK_MODELS[config["architectures"][0]].config_of(config)
    except KeyError as error:
        raise refuse(f"has no {error.args[0]} in its config.json") from None
    layers = target.get("num_hidden_layers", 0)
    sizes = {key: config.get(key) for key in ("hidden_size", "vocab_size")}
    for key, size in (sizes | {"num_hidden_layers": config.get("num_target_layers", layers)}).items():
        if size != target.get(key):
            raise refuse(f"was made for a target with {key} {size}, and this one has {target.get(key)}")
    # transformers gives the last layer's output only after the final norm.
    if not all(-1 <= layer < layers - 1 for layer in config["target_layer_ids"]):
        raise refuse(
            f"reads the layers {config['target_layer_ids']}, not all before the target's last ({layers - 1})"
        )


def _check_vocabulary(target: str, draft: str, trust_remote_code: bool) -> None:
    target_ids, draft_ids = (
        load_tokenizer(name, trust_remote_code=trust_remote_code).get_vocab() for name in (target, draft)
    )
    if differing := sum(target_ids.get(token) != index for token, index in draft_ids.items()):
        raise InputError(
            f"{draft} does not have the vocabulary of {target}: {differing:,} of its tokens have another id "
            "there, or none. Choose a smaller model of the target's own family."
        )
