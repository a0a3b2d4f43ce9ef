"""A recipe says how to train: the network, what it sees, and how it learns."""

import math
from dataclasses import MISSING, asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from cervix_utils.data.cells import Cells
from cervix_utils.data.images import square
from cervix_utils.data.windows import Window
from cervix_utils.errors import CervixError
from cervix_utils.files import digest
from cervix_utils.training.catalogue import architecture

AUGMENTATIONS: dict[str, dict[str, float]] = {
    "flip": {"probability": 0.5},
    "vertical flip": {"probability": 0.5},
    "colour": {"brightness": 0.1, "contrast": 0.1, "saturation": 0.05, "hue": 0.02},
    "affine": {"degrees": 15.0, "shift": 0.05, "scale": 0.05},
    "turn": {"degrees": 180.0, "shift": 0.05, "scale": 0.02},  # of a window, whose margin fills the corners
    "focus": {"strength": 1.0},  # blurs or sharpens
}
MAY_BE_ZERO = ("weight_decay", "smoothing", "warmup_epochs", "balance", "drop_path")


@dataclass(frozen=True)
class Recipe:
    """Vary one with `dataclasses.replace`.

    A field's default must mean "off". Such fields stay out of the key, so adding one keeps stored runs valid.
    """

    model: str
    size: int
    epochs: int
    batch: int
    rate: float
    weight_decay: float
    smoothing: float
    warmup_epochs: int
    decay: float  # of the rate, after each epoch past the warm-up
    augment: tuple[str, ...] = ()
    class_weights: tuple[float, float] | None = None  # (abnormal, normal), times N / (C × N_c)
    crop: float = 1.0
    imagenet_statistics: bool = False  # instead of the checkpoint's own
    grey: bool = False
    standardise: bool = False  # give each image the same mean and contrast
    window: Window | None = None  # instead of stretching the crop to a square
    balance: float = 0.0  # each class weighs N / (C × N_c) to this power
    drop_path: float = 0.0
    cosine: bool = False  # instead of `decay`: the rate falls to zero at the last step
    views: int = 1  # turned and mirrored copies, over which a prediction is averaged

    def __post_init__(self) -> None:
        # One spelling for each recipe, so that equal recipes have equal keys.
        augment = {self.augment} if isinstance(self.augment, str) else set(self.augment)
        if unknown := augment - set(AUGMENTATIONS):
            raise CervixError(f"No augmentation {sorted(unknown)}; choose from {list(AUGMENTATIONS)}.")
        object.__setattr__(self, "augment", tuple(name for name in AUGMENTATIONS if name in augment))
        for item in fields(self):
            value = getattr(self, item.name)
            if item.type is int or item.type is float:
                positive = item.name not in MAY_BE_ZERO
                if isinstance(value, str) or not (value > 0 if positive else value >= 0):
                    raise CervixError(f"A recipe's {item.name} cannot be {value!r}.")
                if item.type(value) != value:
                    raise CervixError(f"A recipe's {item.name} is a whole number, not {value!r}.")
                object.__setattr__(self, item.name, item.type(value))
        if self.class_weights is not None:
            if len(self.class_weights) != 2 or min(self.class_weights) <= 0:
                raise CervixError("class_weights are two positive numbers, (abnormal, normal), or None.")
            object.__setattr__(self, "class_weights", tuple(map(float, self.class_weights)))
        if self.crop > 1 or self.smoothing >= 1:
            raise CervixError("A recipe's crop is at most 1, and its smoothing is under 1.")
        if self.views > 8 or self.drop_path >= 1:
            raise CervixError("A recipe has at most 8 views, and its drop_path is under 1.")
        if self.class_weights and self.balance:
            raise CervixError("A recipe has class_weights or a balance, not both.")
        if (self.window and self.crop != 1) or ("turn" in augment and not self.window):
            raise CervixError('"turn" needs a window, and a window takes no crop.')
        if self.size % (step := architecture(self.model).size_step):
            raise CervixError(f"{self.model} needs an image size that {step} divides, not {self.size}.")

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Recipe":
        window: Any = values.get("window") and Window(**values["window"])
        return cls(**values | {"window": window})

    def describe(self, cells: Cells) -> dict[str, Any]:
        """For a key. The epochs are a run's length, unless the schedule depends on them."""
        values = asdict(self) | {"augment": {name: AUGMENTATIONS[name] for name in self.augment}}
        off = [
            f.name for f in fields(self) if f.default is not MISSING and getattr(self, f.name) == f.default
        ]
        off = [name for name in off if name != "augment"] + ["epochs"] * (not self.cosine)
        scale = {"pixel_size": cells.dataset.pixel_size} if self.window else {}
        return {name: value for name, value in values.items() if name not in off} | scale

    def view(self, pixels: np.ndarray, pixel_size: float, margin: bool = False) -> np.ndarray:
        """A cell as the model sees it."""
        if self.window:
            return self.window.cut(pixels, pixel_size, self.size, margin)
        return square(pixels, self.size, self.crop)

    def images_file(self, cells: Cells) -> Path:
        """All cells as training needs them: cells × side × side × RGB, in bytes."""
        if not self.window:
            return cells.squares_file(self.size, self.crop)
        scale = cells.dataset.pixel_size
        name = f"window-{digest([asdict(self.window), self.size, scale])}"
        return cells.derived_file(name, lambda index: self.view(cells.image(index), scale, margin=True))

    def rate_factor(self, epoch: int, step: int, steps: int) -> float:
        """Without `cosine`, it does not depend on `epochs`: a short run is the start of a longer one."""
        if epoch < self.warmup_epochs:
            return (epoch * steps + step + 1) / (self.warmup_epochs * steps)
        if self.cosine:
            done = (epoch + step / steps - self.warmup_epochs) / (self.epochs - self.warmup_epochs)
            return (1 + math.cos(math.pi * done)) / 2
        return self.decay ** (epoch - self.warmup_epochs)

    def loss_weights(self, labels: np.ndarray, classes: int = 2) -> np.ndarray | None:
        """Each class's weight for these training labels. Of two classes, normal comes first."""
        even = len(labels) / (classes * np.bincount(labels, minlength=classes).clip(1))
        if self.class_weights:
            return even * np.array(self.class_weights[::-1])
        return even**self.balance if self.balance else None
