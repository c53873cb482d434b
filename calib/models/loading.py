"""Finding and loading models, tokenizers and adapters. torch is imported only to load weights."""

import hashlib
import tempfile
from pathlib import Path
from typing import Any

from calib.errors import InputError
from calib.storage import Location

ADAPTER_CONFIG = "adapter_config.json"
SAMPLES_A_FILE, SAMPLE_BYTES = 128, 4096


def resolve_model(name: str) -> str:
    """The name under which workers find this model: a Hub id as it is, a folder by its absolute path."""
    location = Location.of(name)
    return str(location) if location.is_dir() else name


def read_model_config(name: str, *, trust_remote_code: bool = False) -> dict[str, Any]:
    """The model's config.json, which also shows that it exists before any worker is paid for."""
    location = Location.of(name)
    if location.is_dir():
        if not (location / "config.json").exists():
            is_adapter = (location / ADAPTER_CONFIG).exists()
            fix = "It is an adapter: pass it as --adapter." if is_adapter else "Name a model's folder."
            raise InputError(f"The model folder {name} has no config.json. {fix}")
        config = (location / "config.json").read_json()
    else:
        config = Location.of(_download_config(name)).read_json()
    if "auto_map" in config and not trust_remote_code:
        from transformers import CONFIG_MAPPING

        if config.get("model_type") not in CONFIG_MAPPING:
            raise InputError(f"{name} runs code of its own. If you trust it, pass --trust-remote-code.")
    return config


def resolve_adapter(source: str) -> str:
    """The adapter's folder, given that or the run folder of `train`."""
    for location in (Location.of(source), Location.of(source) / "adapter"):
        if (location / ADAPTER_CONFIG).exists():
            return str(location)
    raise InputError(f"No adapter in {source}: --adapter needs a folder that holds {ADAPTER_CONFIG}.")


def weights_digest(folder: str) -> str:
    """Tells one folder of weights from another by samples from all through its files."""
    digest = hashlib.sha256()
    for file in Location.of(folder).files():
        if file.name.endswith((".safetensors", ".bin")):
            with file.open() as stream:
                for offset in range(0, stream.size(), max(SAMPLE_BYTES, stream.size() // SAMPLES_A_FILE)):
                    digest.update(stream.read_at(SAMPLE_BYTES, offset))
    return digest.hexdigest()[:16]


def local_copy(source: str) -> str:
    """A Hub id or local folder as it is; a folder in a bucket, downloaded once on each node."""
    location = Location.of(source)
    if location.is_local:
        return source
    from filelock import FileLock

    version = repr([(file, file.info().mtime_ns) for file in location.files(recursive=True)])
    copy = Path(tempfile.gettempdir(), f"calib-{hashlib.sha256(version.encode()).hexdigest()[:16]}")
    with FileLock(f"{copy}.lock"):
        if not copy.exists():
            location.copy_to(Location.of(f"{copy}.partial"))
            Path(f"{copy}.partial").rename(copy)
    return str(copy)


def load_tokenizer(name: str, *, trust_remote_code: bool = False) -> Any:
    from transformers import AutoTokenizer

    # With mistral_common installed, as vLLM has it, the default is a tokenizer without `chat_template`.
    return AutoTokenizer.from_pretrained(
        local_copy(name), trust_remote_code=trust_remote_code, mistral_format=False
    )


def default_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def load_model(
    name: str,
    *,
    device: str | None = None,
    dtype: str = "auto",
    trust_remote_code: bool = False,
    **options: Any,
) -> Any:
    """A causal model in evaluation mode. `auto` is the checkpoint's type on a GPU and float32 on a CPU."""
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    device = device or default_device()
    if dtype == "auto" and device == "cpu":
        dtype = "float32"
    if device != "cpu":
        options.setdefault("device_map", device)
    return AutoModelForCausalLM.from_pretrained(
        local_copy(name), dtype=dtype, trust_remote_code=trust_remote_code, **options
    )


def end_tokens(model: Any, tokenizer: Any) -> set[int]:
    ends = model.generation_config.eos_token_id
    return {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}


def _download_config(name: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(name, "config.json")
    except (OSError, ValueError) as error:
        raise InputError(
            f"The model {name!r} is not a folder and could not be fetched from the Hugging Face Hub "
            f"({type(error).__name__}). Check the name, and set HF_TOKEN if the model is gated. A model "
            "behind an API needs the openai engine."
        ) from None
