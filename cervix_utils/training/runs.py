"""A recipe says how to train. A run is a recipe on one fold of one task with one seed."""

from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from typing import Any, ClassVar

import numpy as np

from cervix_utils.data.cells import Cells
from cervix_utils.data.images import square
from cervix_utils.data.splits import Parts, Split
from cervix_utils.errors import CervixError
from cervix_utils.files import digest
from cervix_utils.training.catalogue import architecture, pretrained_file
from cervix_utils.training.jobs import Inputs, Job, Output

NUMERICS = 1  # part of every run's key: raise it with any change to the loop that changes a result

AUGMENTATIONS: dict[str, dict[str, float]] = {
    "flip": {"probability": 0.5},
    "vertical flip": {"probability": 0.5},
    "colour": {"brightness": 0.1, "contrast": 0.1, "saturation": 0.05, "hue": 0.02},
    "affine": {"degrees": 15.0, "shift": 0.05, "scale": 0.05},
}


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

    def __post_init__(self) -> None:
        # One spelling for each recipe, so that equal recipes have equal keys.
        augment = {self.augment} if isinstance(self.augment, str) else set(self.augment)
        if unknown := augment - set(AUGMENTATIONS):
            raise CervixError(f"No augmentation {sorted(unknown)}; choose from {list(AUGMENTATIONS)}.")
        object.__setattr__(self, "augment", tuple(name for name in AUGMENTATIONS if name in augment))
        for item in fields(self):
            value = getattr(self, item.name)
            if item.type is int or item.type is float:
                positive = item.name not in ("weight_decay", "smoothing", "warmup_epochs")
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
        if self.size % (step := architecture(self.model).size_step):
            raise CervixError(f"{self.model} needs an image size that {step} divides, not {self.size}.")

    def view(self, pixels: np.ndarray) -> np.ndarray:
        """A cell as the model sees it."""
        return square(pixels, self.size, self.crop)

    def rate_factor(self, epoch: int, step: int, steps: int) -> float:
        """It does not depend on `epochs`, so a short run is the exact start of a longer one."""
        if epoch < self.warmup_epochs:
            return (epoch * steps + step + 1) / (self.warmup_epochs * steps)
        return self.decay ** (epoch - self.warmup_epochs)

    def loss_weights(self, labels: np.ndarray) -> np.ndarray | None:
        """The weights of (normal, abnormal) for these training labels."""
        if self.class_weights is None:
            return None
        return len(labels) / (2 * np.bincount(labels, minlength=2)) * np.array(self.class_weights[::-1])


@dataclass(frozen=True)
class Run(Job):
    cells: Cells
    classes: int
    split: Split
    fold: int
    recipe: Recipe
    seed: int = 0
    keep: frozenset[str] = field(default=frozenset(), compare=False)  # "weights", "features"

    kind = "run"

    def __post_init__(self) -> None:
        self.cells.dataset.task(self.classes)
        if not 0 <= self.fold < self.split.folds:
            raise CervixError(f"{self.split} has no fold {self.fold}.")
        if self.recipe.class_weights and self.classes != 2:
            raise CervixError("class_weights are for two classes; set them to None for this task.")

    def __str__(self) -> str:
        recipe = self.recipe
        return (
            f"{recipe.model} on {self.cells.dataset.title} at {recipe.size} px (batch {recipe.batch}, "
            f"rate {recipe.rate:g}, fold {self.fold}, seed {self.seed})"
        )

    @property
    def parts(self) -> Parts:
        return self.split.parts(self.cells, self.fold)

    @property
    def keeps(self) -> frozenset[str]:
        return self.keep

    @property
    def length(self) -> int:
        return self.recipe.epochs

    @property
    def cost(self) -> float:
        share = {"all": 1.25, "holdout": 0.8}.get(self.split.by, 1 - 0.7 / self.split.folds)
        work = architecture(self.recipe.model).work * self.recipe.size**2
        return work * self.recipe.epochs * len(self.cells) * share

    def describe(self) -> dict[str, Any]:
        recipe = {
            item.name: getattr(self.recipe, item.name)
            for item in fields(Recipe)
            if item.default is MISSING or getattr(self.recipe, item.name) != item.default
        }
        del recipe["epochs"]  # they are the length
        recipe["augment"] = {name: AUGMENTATIONS[name] for name in self.recipe.augment}
        return {
            "version": NUMERICS,
            "dataset": self.cells.name,
            "data": self.cells.fingerprint,
            "classes": int(self.classes),
            "split": asdict(self.split),
            "fold": int(self.fold),
            "seed": int(self.seed),
            "recipe": recipe,
        } | ({"own": self._own()} if self.cells.own else {})

    def _own(self) -> str:
        """A user's groups and task follow from no file's name, so the fingerprint does not cover them."""
        return digest([self.cells.groups().tolist(), self.cells.labels(self.classes).tolist()])

    def inputs(self) -> Inputs:
        inputs = {"images": self.cells.squares_file(self.recipe.size, self.recipe.crop)}
        if pretrained := pretrained_file(self.recipe.model):
            inputs["pretrained"] = pretrained
        return inputs

    def compute(self, inputs: Inputs, device: str) -> Output:
        from cervix_utils.training.loop import train

        return train(self, inputs, device)


@dataclass(frozen=True)
class FromRun(Job):
    """A job that builds on what a run kept."""

    run: Run

    needs: ClassVar[str] = "weights"
    version: ClassVar[int] = 1

    def __str__(self) -> str:
        return f"the {self.kind} step on {self.run}"

    @property
    def parent(self) -> Run:
        return replace(self.run, keep=self.run.keep | {self.needs})

    @property
    def cost(self) -> float:
        return self.run.cost

    def describe(self) -> dict[str, Any]:
        own = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "run"}
        own = {name: value.fingerprint if isinstance(value, Cells) else value for name, value in own.items()}
        return {"version": self.version, "run": self.run.name, **own}


def every_fold(cells: Cells, classes: int, split: Split, recipe: Recipe, seeds: int = 1) -> list[Run]:
    """A run for each seed and fold. The seed changes the training, never the folds."""
    return [
        Run(cells, classes, split, fold, recipe, seed) for seed in range(seeds) for fold in range(split.folds)
    ]
