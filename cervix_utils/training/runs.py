"""A run is a recipe on one fold of one task with one seed."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from cervix_utils.data.cells import Cells
from cervix_utils.data.splits import Parts, Split
from cervix_utils.engine.jobs import Inputs, Job, Steps
from cervix_utils.errors import CervixError
from cervix_utils.files import digest
from cervix_utils.training.catalogue import ARCHITECTURES, architecture, pretrained_file
from cervix_utils.training.recipes import Recipe

NUMERICS = 1  # part of every run's key: raise it with any change to the loop that goes beyond rounding
USUAL_BLOCKS = 12  # of a ViT, for estimating what a shortened one costs
COST_PER_CORE_MINUTE = 6e7  # roughly, in float32


@dataclass(frozen=True)
class Run(Job):
    """The job that trains one network and scores the held-out cells.

    Parameters
    ----------
    cells : Cells
    classes : int
        The task, named by its number of classes.
    split : Split
    fold : int
        The fold that is held out.
    recipe : Recipe
    seed : int
        It draws the new head's weights, the order of the cells and the augmentations, but never the folds.
    keep : set of {"weights", "features"}
        What to keep on this machine for later jobs. It changes no result.

    Examples
    --------
    >>> run = Run(herlev, 2, Split("cell", 5), 0, study.profile.paper_a)
    >>> results = study.compute({"first fold": [run]})
    """

    cells: Cells
    classes: int
    split: Split
    fold: int
    recipe: Recipe
    seed: int = 0
    keep: frozenset[str] = field(default=frozenset(), compare=False)

    kind = "run"

    def __post_init__(self) -> None:
        self.cells.dataset.task(self.classes)
        if not isinstance(self.recipe, Recipe):
            raise CervixError(
                f"A run takes a Recipe, not a {type(self.recipe).__name__}. Paper B's is its `backbone`."
            )
        if not 0 <= self.fold < self.split.folds:
            raise CervixError(f"{self.split} has no fold {self.fold}.")
        if self.recipe.class_weights and self.classes != 2:
            raise CervixError("class_weights are for two classes; set them to None for this task.")
        object.__setattr__(self, "keep", frozenset(self.keep))

    def __str__(self) -> str:
        recipe = self.recipe
        return (
            f"{recipe.model} on {self.cells.dataset.title} at {recipe.size} px (batch {recipe.batch}, "
            f"rate {recipe.rate:g}, fold {self.fold}, seed {self.seed})"
        )

    @property
    def parts(self) -> Parts:
        """The cells that train the network, and those that score it."""
        return self.split.parts(self.cells, self.fold)

    def describe(self) -> dict[str, Any]:
        original_classes = len(self.cells.dataset.classes)
        description = {
            "version": NUMERICS,
            "dataset": self.cells.name,
            "data": self.cells.fingerprint,
            "classes": int(self.classes),
            "task": self.cells.merging(original_classes, self.classes),
            "split": asdict(self.split),
            "fold": int(self.fold),
            "parts": self.split.fingerprint(self.cells, self.fold),
            "seed": int(self.seed),
            "recipe": self.recipe.describe(self.cells),
        }
        if self.merged_class:
            description["merged"] = self.merged_class
        if self.cells.own:  # a user's groups follow from no file's name, so "data" does not cover them
            groups, labels = self.cells.groups(), self.cells.labels(self.classes)
            description["own"] = digest([groups.tolist(), labels.tolist()])
        return description

    def inputs(self) -> Inputs:
        inputs = {"images": self.recipe.images_file(self.cells)}
        if pretrained := pretrained_file(self.recipe.model):
            inputs["pretrained"] = pretrained
        return inputs

    def compute(self, inputs: Inputs, device: str) -> Steps:
        from cervix_utils.training.loop import start, train

        model, generator = start(self.recipe, self.classes, (self.seed, self.fold), inputs.get("pretrained"))
        labels = self.cells.labels(self.classes)
        return train(model, generator, labels, self.parts, self.keep, inputs, device, self.merged_class)

    @property
    def merged_class(self) -> list[int]:
        """For a recipe's `merged_loss`, the class of the data set's coarsest task that each class is in."""
        if not self.recipe.merged_loss:
            return []
        return self.cells.merging(self.classes, min(self.cells.dataset.tasks))

    # ---- what the engine asks of a job

    def agrees_with(self, table: pd.DataFrame, provenance: dict[str, Any]) -> bool:
        return np.array_equal(table["cell"].unique(), self.parts.test)

    @property
    def keeps(self) -> frozenset[str]:
        return self.keep

    @property
    def length(self) -> int:
        return self.recipe.epochs

    @property
    def cost(self) -> float:
        # The share of the cells that an epoch passes over. A scored cell counts about a third.
        share = {"all": 1.25, "holdout": 0.8}.get(self.split.by, 1 - 0.7 / self.split.folds)
        work_per_cell = architecture(self.recipe.model).work * self.recipe.size**2
        if self.recipe.blocks:
            work_per_cell *= self.recipe.blocks / USUAL_BLOCKS
        return work_per_cell * self.recipe.epochs * len(self.cells) * share

    @property
    def core_minutes(self) -> float:
        return self.cost / COST_PER_CORE_MINUTE

    @property
    def memory(self) -> float:
        if self.recipe.model not in ARCHITECTURES:
            return super().memory
        work, pixels = ARCHITECTURES[self.recipe.model].work, self.recipe.size**2
        weights = work * 2e8
        activations = work * 600 * pixels * self.recipe.batch
        images = 7 * pixels * len(self.cells)
        return weights + activations + images


@dataclass(frozen=True)
class FromRun(Job):
    """A job that builds on the weights or features of a run. Every field of a subclass is in its key."""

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
        settings = {item.name: _as_json(getattr(self, item.name)) for item in fields(self)}
        return {"version": self.version, **settings}


def _as_json(value: Any) -> Any:
    if isinstance(value, Run):
        return value.name
    if isinstance(value, Cells):
        return value.fingerprint
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return value


def every_fold(
    cells: Cells,
    classes: int,
    split: Split,
    recipe: Recipe,
    seeds: int = 1,
    *,
    splits: int = 1,
    keep: Iterable[str] = (),
) -> list[Run]:
    """A run for each fold of a split.

    Parameters
    ----------
    cells, classes, split, recipe, keep
        As for `Run`.
    seeds : int
        How often each fold is trained. A seed changes the training, never the folds.
    splits : int
        How often the split is drawn. Each draw has other folds, and trainings with seeds of its own.

    Returns
    -------
    list of Run

    Examples
    --------
    >>> len(every_fold(herlev, 2, Split("cell", 5), recipe, seeds=2, splits=3))
    30
    """
    runs = []
    for draw in range(splits):
        drawn = replace(split, seed=split.seed + draw)
        for seed in range(draw * seeds, (draw + 1) * seeds):
            for fold in range(split.folds):
                runs.append(Run(cells, classes, drawn, fold, recipe, seed, frozenset(keep)))
    return runs
