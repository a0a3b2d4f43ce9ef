"""A model's life: `train`, `predict`, `evaluate` and `compare`. docs/own-cells.md is the guide."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cervix_utils.deploy.comparing.comparison import compare
    from cervix_utils.deploy.evaluation import evaluate
    from cervix_utils.deploy.prediction import predict
    from cervix_utils.deploy.training import train

__all__ = ["compare", "evaluate", "predict", "train"]
_MODULES = {
    "compare": "comparing.comparison",
    "evaluate": "evaluation",
    "predict": "prediction",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    """On first use, so that no command waits for the libraries that only another one needs."""
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
