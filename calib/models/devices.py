"""Whether a worker's GPUs work, and how much memory they have."""

import os

from calib.errors import JobError

# For tests alone: Ray's GPUs are only logical, work runs on CPUs, and each counts as this many gigabytes.
LOGICAL_GPU = "CALIB_LOGICAL_GPU_GB"
OLDEST_DRIVER = {"11": 450, "12": 525, "13": 580}  # by CUDA's major version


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
