"""Starting a worker that imports torch and transformers."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused_collection() -> Iterator[None]:
    """A third of such a start would go on collecting garbage, walking what was imported again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
