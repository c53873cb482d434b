"""The workers' process group. Ray Train's own listens on every interface, and is slower to start."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray import train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from calib.models.devices import require_cuda


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL's fast paths need a node's workers to see each other's GPUs


class OwnProcessGroup(BackendConfig):
    """Leaves it to the workers to call `process_group`."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


@contextmanager
def process_group(has_gpu: bool) -> Iterator[None]:
    """The first worker listens on its node's address alone, which under a private Ray is loopback."""
    import torch
    from torch import distributed

    context = train.get_context()
    rank, workers = context.get_world_rank(), context.get_world_size()
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(workers), LOCAL_RANK=str(context.get_local_rank()))
    if has_gpu and torch.cuda.is_available():  # first, or every worker would try the node's first GPU
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    has_cuda = has_gpu and require_cuda()
    listener = _listen() if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener.getsockname()[:2] if listener else None)
    store = distributed.TCPStore(
        host, port, workers, is_master=rank == 0, master_listen_fd=listener.detach() if listener else None
    )
    distributed.init_process_group("nccl" if has_cuda else "gloo", store=store, rank=rank, world_size=workers)
    yield
    distributed.destroy_process_group()  # not after an error, when it could wait for a worker that is gone


def _listen() -> socket.socket:
    host = ray.util.get_node_ip_address()
    return socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
