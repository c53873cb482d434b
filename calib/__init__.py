"""The methods: arrays and tables in, arrays and tables out. Nothing here imports Ray.

`calib.score`, `fit`, `evaluate` and `vote` take a DataFrame, Arrow table, Hugging Face data set or path.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from calib.api.evaluate import evaluate
    from calib.api.fit import fit
    from calib.api.score import score
    from calib.api.vote import vote

# Each is in the module of its name in calib.api, which is imported at its first use.
__all__ = ["evaluate", "fit", "score", "vote"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'calib' has no attribute {name!r}")
    return getattr(import_module(f"calib.api.{name}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
