"""A recipe says how to train: the network, what it sees, and how it learns."""

import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from cervix_utils.data.cells import Cells
from cervix_utils.data.images import square
from cervix_utils.data.windows import Window
from cervix_utils.errors import CervixError
from cervix_utils.files import digest
from cervix_utils.training.catalogue import architecture
from cervix_utils.training.own_network import OwnNetwork

AUGMENTATIONS: dict[str, dict[str, float]] = {
    "flip": {"probability": 0.5},
    "vertical flip": {"probability": 0.5},
    "colour": {"brightness": 0.1, "contrast": 0.1, "saturation": 0.05, "hue": 0.02},
    "affine": {"degrees": 15.0, "shift": 0.05, "scale": 0.05},
    "turn": {"degrees": 180.0, "shift": 0.05, "scale": 0.02},  # of a window, whose margin fills the corners
    "focus": {"strength": 1.0},  # blurs or sharpens
    "stain": {"brightness": 0.25, "contrast": 0.35, "saturation": 0.5, "hue": 0.15},  # a stronger "colour"
    "zoom": {"scale": 0.08},  # widens the zoom of "turn"
    "outline": {"probability": 0.5, "shortest": 0.6, "longest": 2.0},  # in widths of the window
}
MAY_BE_ZERO = ("weight_decay", "smoothing", "warmup_epochs", "balance", "drop_path", "blocks", "merged_loss")


@dataclass(frozen=True)
class Recipe:
    """How to train one network.

    Parameters
    ----------
    model : str or callable
        A timm name with its full tag, such as "resnet18.tv_in1k"; or a function that takes the number of
        classes and returns a `torch.nn.Module`. The recipe copies that function, and names it by its code.
    size : int
        The side of the square image, in pixels.
    epochs, batch, rate, weight_decay
        AdamW's training, where `rate` is the highest learning rate.
    smoothing : float
        The label smoothing.
    warmup_epochs : int
        Over these, the rate rises linearly.
    decay : float
        The rate is multiplied by this after each later epoch.
    augment : tuple of str
        Any of "flip", "vertical flip", "colour", "affine", "turn", "focus", "stain", "zoom" and "outline".
    class_weights : (float, float), optional
        For (abnormal, normal). They multiply the weights N / (C × N_c), which make the classes count alike.
    crop : float
        The share of the image's side that a central crop keeps.
    imagenet_statistics : bool
        Normalise with ImageNet's mean and deviation, and not with the checkpoint's own.
    grey, standardise : bool
        Remove the colour; give each image the same mean and contrast.
    window : Window, optional
        Cut the cell at a fixed scale, and do not stretch it to a square.
    balance : float
        Each class weighs N / (C × N_c) to this power.
    drop_path : float
        The probability of skipping the last residual branch in training. Earlier ones are skipped less.
    cosine : bool
        In place of `decay`, let the rate fall along a cosine to zero at the last step.
    views : int
        The turned and mirrored copies over which a prediction is averaged.
    blocks : int
        Keep only this many of a ViT's first blocks. 0 keeps all.
    merged_loss : float
        The weight of a second loss, on the data set's two-class task. There, normal and abnormal count alike.

    Examples
    --------
    >>> faster = dataclasses.replace(study.profile.paper_a, rate=5e-4, epochs=5)
    """

    model: str
    size: int
    epochs: int
    batch: int
    rate: float
    weight_decay: float
    smoothing: float
    warmup_epochs: int
    decay: float
    # A default must mean "off". Such fields stay out of a key, so adding one keeps stored runs valid.
    augment: tuple[str, ...] = ()
    class_weights: tuple[float, float] | None = None
    crop: float = 1.0
    imagenet_statistics: bool = False
    grey: bool = False
    standardise: bool = False
    window: Window | None = None
    balance: float = 0.0
    drop_path: float = 0.0
    cosine: bool = False
    views: int = 1
    blocks: int = 0
    merged_loss: float = 0.0

    @property
    def title(self) -> str:
        """The network and its size, as a table names them."""
        return f"{self.network_title}, {self.size} px, {self.epochs} epochs"

    @property
    def network_title(self) -> str:
        """Such as "ViT-Tiny", or "ViT-Tiny (6 blocks)"."""
        title = architecture(self.model).title
        return f"{title} ({self.blocks} blocks)" if self.blocks else title

    # ---- how it learns

    def rate_factor(self, epoch: int, step: int, steps: int) -> float:
        """The share of `rate` for one of an epoch's `steps`.

        Without `cosine` it does not depend on `epochs`, so a short run is the start of a longer one.
        """
        if epoch < self.warmup_epochs:
            return (epoch * steps + step + 1) / (self.warmup_epochs * steps)
        if self.cosine:
            done = (epoch + step / steps - self.warmup_epochs) / (self.epochs - self.warmup_epochs)
            return (1 + math.cos(math.pi * done)) / 2
        return self.decay ** (epoch - self.warmup_epochs)

    def loss_weights(self, labels: np.ndarray, classes: int = 2) -> np.ndarray | None:
        """Each class's weight for these training labels. Of two classes, normal comes first."""
        counts = np.bincount(labels, minlength=classes).clip(min=1)
        even = len(labels) / (classes * counts)
        if self.class_weights:
            abnormal, normal = self.class_weights
            return even * np.array([normal, abnormal])
        if self.balance:
            return even**self.balance
        return None

    @property
    def scored_epochs(self) -> range:
        """The epochs after which the held-out cells are scored. A cosine schedule has only one result."""
        first = self.epochs if self.cosine else 1
        return range(first, self.epochs + 1)

    # ---- what it sees

    def view(
        self, pixels: np.ndarray, pixel_size: float, margin: bool = False, centred: bool = False
    ) -> np.ndarray:
        """A cell as the model sees it. `Window.cut` explains `margin` and `centred`."""
        if self.window:
            return self.window.cut(pixels, pixel_size, self.size, margin, centred)
        return square(pixels, self.size, self.crop)

    def images_file(self, cells: Cells) -> Path:
        """All cells as training needs them: cells × side × side × RGB, in bytes."""
        if not self.window:
            return cells.squares_file(self.size, self.crop)
        pixel_size, centred = cells.dataset.pixel_size, cells.dataset.centred

        def view(index: int) -> np.ndarray:
            return self.view(cells.image(index), pixel_size, margin=True, centred=centred)

        name = digest([self.window.describe(), self.size, pixel_size, centred])
        return cells.derived_file(f"window-{name}", view)

    # ---- keys, files and checks

    def describe(self, cells: Cells) -> dict[str, Any]:
        """The recipe's part of a run's key."""
        description = asdict(self)
        for item in fields(self):
            if getattr(self, item.name) == item.default:
                del description[item.name]
        description["augment"] = {name: AUGMENTATIONS[name] for name in self.augment}
        if not self.cosine:  # the epochs are then only the run's length
            del description["epochs"]
        if self.window:
            description["window"] = self.window.describe()
            description["pixel_size"] = cells.dataset.pixel_size
            if cells.dataset.centred:
                description["centred"] = True
        return description

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Recipe":
        """The reverse of `dataclasses.asdict`."""
        window: Any = values.get("window") and Window(**values["window"])
        return cls(**values | {"window": window})

    def __post_init__(self) -> None:
        # Each recipe has one spelling, so that equal recipes have equal keys.
        if not isinstance(self.model, str):
            object.__setattr__(self, "model", OwnNetwork.of(self.model))
        self._tidy_augmentations()
        self._tidy_numbers()
        self._check_ranges()

    def _tidy_augmentations(self) -> None:
        names = {self.augment} if isinstance(self.augment, str) else set(self.augment)
        if unknown := names - set(AUGMENTATIONS):
            raise CervixError(f"No augmentation {sorted(unknown)}; choose from {list(AUGMENTATIONS)}.")
        object.__setattr__(self, "augment", tuple(name for name in AUGMENTATIONS if name in names))

    def _tidy_numbers(self) -> None:
        for item in fields(self):
            if item.type is not int and item.type is not float:
                continue
            value = getattr(self, item.name)
            if isinstance(value, str) or not value >= 0 or (value == 0 and item.name not in MAY_BE_ZERO):
                raise CervixError(f"A recipe's {item.name} cannot be {value!r}.")
            if item.type(value) != value:
                raise CervixError(f"A recipe's {item.name} is a whole number, not {value!r}.")
            object.__setattr__(self, item.name, item.type(value))
        if self.class_weights is not None:
            if len(self.class_weights) != 2 or min(self.class_weights) <= 0:
                raise CervixError("class_weights are two positive numbers, (abnormal, normal), or None.")
            object.__setattr__(self, "class_weights", tuple(map(float, self.class_weights)))

    def _check_ranges(self) -> None:
        if self.crop > 1 or self.smoothing >= 1:
            raise CervixError("A recipe's crop is at most 1, and its smoothing is under 1.")
        if self.views > 8 or self.drop_path >= 1:
            raise CervixError("A recipe has at most 8 views, and its drop_path is under 1.")
        if self.class_weights and self.balance:
            raise CervixError("A recipe has class_weights or a balance, not both.")
        if (self.window and self.crop != 1) or ("turn" in self.augment and not self.window):
            raise CervixError('"turn" needs a window, and a window takes no crop.')
        if {"zoom", "outline"} & set(self.augment) and "turn" not in self.augment:
            raise CervixError('"zoom" and "outline" need "turn".')
        step = architecture(self.model).size_step
        if self.size % step:
            raise CervixError(f"{self.model} needs an image size that {step} divides, not {self.size}.")
