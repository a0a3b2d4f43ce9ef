"""The published tests: a data set, a task and a split, with the methods that results/ holds on its folds.

Nothing lists them. The runs of each recipe are described as its notebook does, and looked for in results/.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from cervix_utils.data.cells import Cells
from cervix_utils.data.splits import Split
from cervix_utils.engine.jobs import Job
from cervix_utils.engine.store import Store
from cervix_utils.errors import CervixError
from cervix_utils.experiments.paper_b import PaperB
from cervix_utils.files import results_folder
from cervix_utils.profiles import OUR_RECIPES, Profile
from cervix_utils.reporting.records import published_index
from cervix_utils.training.recipes import Recipe
from cervix_utils.training.results import Result, outcomes
from cervix_utils.training.runs import Run

PAPERS = {"paper_a": "paper A's recipe", "paper_b": "paper B's method"}
SPLITS = ("cell", "field", "batch", "parent", "holdout")
TEST_NAME = re.compile(r"(?P<dataset>[a-z]+)(?P<classes>\d*)-(?P<by>[a-z]+)")
NEVER_HELD_OUT = -1  # the fold of a cell that only trains, as in scikit-learn's PredefinedSplit


class Method(NamedTuple):
    """A recipe's published results on all the folds of one test."""

    title: str
    results: list[Result]

    @property
    def networks(self) -> str:
        """What was trained, such as "3 × ViT-Tiny, 96 and 128 px, 40 epochs"."""
        recipes = list(dict.fromkeys(result.run.recipe for result in self.results))
        count = f"{len(recipes)} × " if len(recipes) > 1 else ""
        sizes = " and ".join(map(str, sorted({recipe.size for recipe in recipes})))
        seeds = len({result.run.seed for result in self.results})
        repeats = f", mean of {seeds} seeds" if seeds > 1 else ""
        return f"{count}{recipes[0].network_title}, {sizes} px, {recipes[0].epochs} epochs{repeats}"


@dataclass(frozen=True)
class PublishedTest:
    """A task on fixed folds, and the methods that are published on exactly those folds."""

    cells: Cells
    classes: int
    split: Split
    methods: dict[str, Method]

    @property
    def name(self) -> str:
        """Such as "herlev-batch". Any but a set's usual task is named by its classes: "herlev7-batch"."""
        task = "" if self.classes == self.cells.dataset.usual_task else self.classes
        return f"{self.cells.name}{task}-{self.split.by}"

    @property
    def names(self) -> list[str]:
        """The classes, in the order of their labels."""
        return self.cells.class_names(self.classes)

    @property
    def splitting(self) -> str:
        """The split, in words."""
        if self.split.by == "holdout":
            return "paper B's single split by cell"
        return f"{self.split.folds} folds by {self.split.by}"

    @cached_property
    def fold_of_cell(self) -> np.ndarray:
        """The fold that holds out each cell."""
        folds = np.full(len(self.cells), NEVER_HELD_OUT)
        for fold in range(self.split.folds):
            folds[self.split.parts(self.cells, fold).test] = fold
        return folds

    def outcomes(self, method: str) -> pd.DataFrame:
        """A method's published predictions."""
        return outcomes(self.methods[method].results, self.classes)


def published_tests() -> list[PublishedTest]:
    """Every test on which at least one method is published."""
    published = _Published()
    tests = []
    for cells in published.cells.values():
        for classes in sorted(cells.dataset.tasks, key=lambda task: task != cells.dataset.usual_task):
            tests += [published.test(cells, classes, by) for by in SPLITS]
    return [test for test in tests if test]


def published_test(name: str) -> PublishedTest:
    """The test of this name. The error for an unknown one lists those that there are."""
    published = _Published()
    parts = TEST_NAME.fullmatch(name.strip().lower())
    if parts and (cells := published.cells.get(parts["dataset"])):
        classes = int(parts["classes"] or cells.dataset.usual_task)
        if test := published.test(cells, classes, parts["by"]):
            return test
    names = ", ".join(test.name for test in published_tests())
    raise CervixError(f"No test {name!r} is published. Choose from {names}.")


class _Absent(Exception):
    """results/ lacks a job."""


class _Published:
    """The cells, profiles and entries of all the published notebooks."""

    def __init__(self) -> None:
        records = sorted(published_index().values(), key=lambda record: -record["profile"]["rank"])
        entries = {name for record in records for name in record["entries"]}
        self.store = Store(results_folder(), read_only=True, pinned=entries)
        self.profiles = list(dict.fromkeys(Profile.from_json(record["profile"]) for record in records))
        self.cells: dict[str, Cells] = {}
        for record in records:
            for dataset, name in record["datasets"].items():
                if dataset not in self.cells and name and (entry := self.store.read(name)):
                    self.cells[dataset] = Cells(dataset, entry.table, has_pixels=False)

    def test(self, cells: Cells, classes: int, by: str) -> PublishedTest | None:
        """None, unless the data set has this task and split, and some method is published on them."""
        has_split = by in ("cell", "holdout") or (by in SPLITS and by in cells.manifest)
        if not has_split or classes not in cells.dataset.tasks:
            return None
        split = Split(by) if by == "holdout" else Split(by, self.profiles[0].folds)
        methods = {}
        for name in (*PAPERS, *OUR_RECIPES):
            if results := self._largest(name, cells, classes, split):
                methods[name] = Method(PAPERS.get(name, f"cervix-utils ({name})"), results)
        return PublishedTest(cells, classes, split, methods) if methods else None

    def _largest(self, method: str, cells: Cells, classes: int, split: Split) -> list[Result]:
        """A method's results with every published seed, under the largest profile that has any."""
        for profile in self.profiles:
            for version, outputs in _versions(method, profile, cells, classes):
                results: list[Result] = []
                with suppress(_Absent):
                    for seed in itertools.count():
                        results += self._one_seed(version, cells, outputs, split, seed)
                if results:
                    return results
        return []

    def _one_seed(
        self, version: list[Recipe] | PaperB, cells: Cells, outputs: int, split: Split, seed: int
    ) -> list[Result]:
        if isinstance(version, PaperB):
            runs = [replace(run, seed=seed) for run in version.runs(cells, outputs, split)]
            return version.complete(runs, self._results)
        folds = range(split.folds)
        return self._results(
            [Run(cells, outputs, split, fold, recipe, seed) for recipe in version for fold in folds]
        )

    def _results(self, jobs: Sequence[Job]) -> list[Result]:
        results = []
        for job in jobs:
            if (entry := self.store.find(job)) is None:
                raise _Absent
            results.append(Result(job, entry))
        return results


def _versions(
    method: str, profile: Profile, cells: Cells, classes: int
) -> Iterator[tuple[list[Recipe] | PaperB, int]]:
    """The forms in which a notebook may have trained a method, each with the classes that it learns."""
    if method == "paper_a":
        for recipe in (profile.paper_a, profile.paper_a_on(cells)):
            weights = recipe.class_weights if classes == 2 else None
            yield [replace(recipe, class_weights=weights)], classes
    elif method == "paper_b":
        paper_b = profile.for_b_task(f"{cells.name}{classes}").paper_b
        yield paper_b, classes
        yield replace(paper_b, swarms=1), classes  # as on CRIC, in notebook 12
    else:
        yield list(profile.networks(method, cells).values()), len(cells.dataset.classes)
