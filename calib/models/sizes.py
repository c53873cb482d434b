"""How much GPU memory a model takes, from its files alone, and how many GPUs that is."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from calib.storage import Location

INDEX, SINGLE_FILE = "model.safetensors.index.json", "model.safetensors"
USABLE_SHARE = 0.9  # of a GPU's memory, as in vLLM
WORKSPACE_BYTES = 2 << 30  # on each GPU, for activations and CUDA graphs


@dataclass(frozen=True)
class ModelSize:
    bytes: int  # of the weights, and of the keys and values of one trace
    heads: int

    @classmethod
    def of(cls, name: str, config: dict[str, Any], tokens: int, dtype: str = "auto") -> "ModelSize":
        """`config` is the model's config.json."""
        text = config.get("text_config", config)
        stored = 4 if "float32" in (config.get("dtype"), config.get("torch_dtype")) else 2
        loaded = 4 if dtype == "float32" else 2  # vLLM halves a float32 checkpoint unless told otherwise
        size = _stored_bytes(name) * loaded // stored + _cached_values(text, tokens) * loaded
        return cls(size, text.get("num_attention_heads", 64))

    def fits(self, gpus: int, memory: int) -> bool:
        return self.bytes <= gpus * (USABLE_SHARE * memory - WORKSPACE_BYTES)

    def fewest_gpus(self, memory: int, most: int) -> int:
        """Of `memory` bytes each. If `most` are too few, the engine makes do with them or says why not."""
        counts = [count for count in (1, 2, 4, 8, 16) if count <= most and self.heads % count == 0]
        return next((count for count in counts if self.fits(count, memory)), counts[-1])


def _stored_bytes(name: str) -> int:
    """0 if it cannot be known. Some repositories hold their weights twice, so the index comes first."""
    if (folder := Location.of(name)).is_dir():
        if (folder / INDEX).exists():
            return _indexed_bytes(folder / INDEX)
        return sum(file.info().size for file in folder.files(".safetensors") or folder.files(".bin"))
    from huggingface_hub import hf_hub_download

    with suppress(OSError):
        return _indexed_bytes(Location.of(hf_hub_download(name, INDEX)))
    with suppress(OSError):
        return hf_hub_download(name, SINGLE_FILE, dry_run=True).file_size or 0
    return 0


def _indexed_bytes(index: Location) -> int:
    return int(index.read_json().get("metadata", {}).get("total_size", 0))


def _cached_values(text: dict[str, Any], tokens: int) -> int:
    heads, layers = text.get("num_attention_heads", 1), text.get("num_hidden_layers", 0)
    width = (text.get("num_key_value_heads") or heads) * (
        text.get("head_dim") or text.get("hidden_size", 0) // heads
    )
    tokens = min(tokens, text.get("max_position_embeddings") or tokens)
    sliding = (text.get("layer_types") or []).count("sliding_attention")
    window = min(tokens, text.get("sliding_window") or tokens)
    return 2 * width * ((layers - sliding) * tokens + sliding * window)
