"""Whether a worker's GPUs work, and how many of them a model needs."""

import os
from typing import Any

from calib.errors import JobError

# For tests alone: Ray's GPUs are only logical, work runs on CPUs, and each counts as this many gigabytes.
LOGICAL_GPU = "CALIB_LOGICAL_GPU_GB"
OLDEST_DRIVER = {"11": 450, "12": 525, "13": 580}  # by CUDA's major version
USABLE_SHARE = 0.9  # of a GPU's memory, as in vLLM
WORKSPACE_BYTES = 2 << 30  # on each GPU, for activations and CUDA graphs


def require_cuda() -> bool:
    """For a worker that was given a GPU: stops unless CUDA works. False for a test's logical GPU."""
    if os.environ.get(LOGICAL_GPU):
        return False
    import torch

    problem = "This worker was given a GPU, but CUDA does not work on it"
    if not (cuda := torch.version.cuda):
        raise JobError(
            f"{problem}: torch {torch.__version__} was built without CUDA. Install a CUDA build on the node "
            f"(CUDA 13 needs NVIDIA driver {OLDEST_DRIVER['13']} or later), or pass --device cpu."
        )
    try:
        torch.ones(1, device="cuda").add(1).item()  # a GPU that torch has no kernels for is still "available"
    except (RuntimeError, AssertionError) as error:
        oldest = OLDEST_DRIVER.get(cuda.partition(".")[0])
        driver = f"NVIDIA driver {oldest} or later" if oldest else "an NVIDIA driver for that version"
        raise JobError(
            f"{problem}. torch {torch.__version__} is built for CUDA {cuda}, which needs {driver}, with its "
            f"libraries on LD_LIBRARY_PATH in a container. See `nvidia-smi` on the node. ({error})"
        ) from None
    return True


def gpu_memory() -> int:
    """The bytes of this worker's GPU."""
    if not require_cuda():
        return int(float(os.environ[LOGICAL_GPU]) * 1e9)
    import torch

    return torch.cuda.get_device_properties(0).total_memory


def cache_bytes(config: dict[str, Any], tokens: int) -> int:
    """The keys and values of one trace, in 16 bits. `config` is a model's config.json."""
    text = config.get("text_config", config)
    heads, layers = text.get("num_attention_heads", 1), text.get("num_hidden_layers", 0)
    width = text.get("num_key_value_heads") or heads
    width *= text.get("head_dim") or text.get("hidden_size", 0) // heads
    tokens = min(tokens, text.get("max_position_embeddings") or tokens)
    sliding = (text.get("layer_types") or []).count("sliding_attention")
    return (
        4
        * width
        * ((layers - sliding) * tokens + sliding * min(tokens, text.get("sliding_window") or tokens))
    )


def fits(size: int, gpus: int, memory: int) -> bool:
    return size <= gpus * (USABLE_SHARE * memory - WORKSPACE_BYTES)


def fewest_gpus(config: dict[str, Any], weights: int, tokens: int, memory: int, most: int) -> int:
    """The fewest GPUs of `memory` bytes, up to `most`, that hold the weights and one trace of `tokens`."""
    heads = config.get("text_config", config).get("num_attention_heads", 64)
    counts = [count for count in (1, 2, 4, 8, 16) if count <= most and heads % count == 0]
    size = weights + cache_bytes(config, tokens)
    return next((count for count in counts if fits(size, count, memory)), counts[-1])
