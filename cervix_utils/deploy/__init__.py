"""Your own cells: `train` and `predict`, like the commands. docs/own-cells.md is the guide."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cervix_utils.deploy.prediction import predict
    from cervix_utils.deploy.training import train

__all__ = ["predict", "train"]


def __getattr__(name: str) -> Any:
    """On first use, so that predicting never waits for the libraries that only training needs."""
    if name == "train":
        from cervix_utils.deploy.training import train

        return train
    if name == "predict":
        from cervix_utils.deploy.prediction import predict

        return predict
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
