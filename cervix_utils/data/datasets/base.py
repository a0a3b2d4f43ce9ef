"""What every data set has: classes, tasks, a way to find its cells among files, and groups."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cervix_utils.data.images import ENDINGS
from cervix_utils.data.reading import CellFile
from cervix_utils.data.sources import File
from cervix_utils.data.spelling import plain_label
from cervix_utils.errors import CervixError

OFFICIAL_LISTS = Path(__file__).parents[1] / "official"
CELL, MASK, MISNAMED = "cell", "mask", "image not named like a cell"


@dataclass(frozen=True)
class Archive:
    """An official download, and the classes that it holds."""

    name: str
    classes: tuple[str, ...]
    sha256: str | None  # where it is not known, the content is verified instead


class Match(NamedTuple):
    """What a file is to a data set."""

    role: str  # CELL, MASK, or the kind of file under which it is counted and skipped
    label: str = ""
    name: str = ""  # of its cell


@dataclass(frozen=True)
class Dataset:
    """The facts of a data set, and how its files are read.

    A user's cells need the first six fields only. A public set is a subclass that defines `groups` and
    `stand_in_name`. Unless it has a folder for each class and a file for each cell, it also replaces
    `recognise` and `list_cells`.

    Parameters
    ----------
    name, title : str
        What programs and people call it.
    folders : dict
        The class of each class folder, whose name is given in lower case.
    tasks : dict
        For each number of classes, what that task calls each original class.
    widest_group : str
        The grouping that intervals allow for.
    pixel_size : float
        In micrometres.
    centred : bool
        Whether the cells were cut around marks, so that each has its nucleus in the middle.
    stem : str
        The pattern of a cell's file name, without its ending.
    mask_suffix : str
        What a mask's name adds to its cell's, if the set has masks.
    usual_task, holdout_strata : int
        The task that `cervix train` answers by default, and the one that stratifies paper B's split.
    page, address, archives
        The set's home page, the address of its downloads, and those downloads.

    Examples
    --------
    >>> DATASETS["sipakmed"].task(3)
    ('normal', 'normal', 'benign', 'abnormal', 'abnormal')
    """

    name: str
    title: str
    folders: dict[str, str]
    tasks: dict[int, tuple[str, ...]]
    widest_group: str
    pixel_size: float
    centred: bool = False
    stem: str = ""
    mask_suffix: str = ""
    usual_task: int = 0
    holdout_strata: int = 0
    page: str = ""
    address: str = ""
    archives: tuple[Archive, ...] = ()

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.folders.values())

    @property
    def spellings(self) -> dict[str, str]:
        """The original classes, under the `plain_label` of each name that they go by."""
        names = {label: label for label in self.classes} | self.folders
        return {plain_label(name): label for name, label in names.items()}

    def task(self, classes: int) -> tuple[str, ...]:
        """What the task with this many classes calls each original class."""
        if classes not in self.tasks:
            raise CervixError(f"{self.title} has tasks with {sorted(self.tasks)} classes, not {classes}.")
        return self.tasks[classes]

    def official(self) -> dict[str, str]:
        """`class/name` of every cell in the official set -> the checksum of its pixels, where known."""
        with (OFFICIAL_LISTS / f"{self.name}.csv").open(encoding="utf-8") as file:
            return {row["cell"]: row["checksum"] for row in csv.DictReader(file)}

    def expected(self, matches: dict[File, Match]) -> dict[str, str]:
        """The part of `official` that a copy with these files must have. For most sets, that is all of it."""
        return self.official()

    def amount(self, cells: int) -> str:
        """A copy's number of cells in words, which also say if it is only a part of the set."""
        return f"{cells:,} cells"

    def recognise(self, file: File) -> Match | None:
        """What a file is to this set, by its folders and name alone. None if it is not of this set."""
        labels = [self.folders.get(folder.lower()) for folder in reversed(file.parts[:-1])]
        label = next(filter(None, labels), None)
        if label is None:
            return None
        if file.ending not in ENDINGS:
            return Match("other file")
        stem = file.stem.lower()
        name = stem.removesuffix(self.mask_suffix)
        if not re.fullmatch(self.stem, name):
            return Match(MISNAMED)
        return Match(CELL if name == stem else MASK, label, name)

    def list_cells(self, matches: dict[File, Match]) -> list[CellFile]:
        """The cells in the recognised files, each with its mask if it has one.

        A set whose files must fit each other raises a `CervixError` if they do not.
        """
        masks = {(label, name): file for file, (role, label, name) in matches.items() if role == MASK}
        return [
            CellFile(file, label, name, masks.get((label, name)))
            for file, (role, label, name) in matches.items()
            if role == CELL
        ]

    def groups(self, manifest: pd.DataFrame) -> dict[str, np.ndarray]:
        """For each way in which cells belong together, each cell's group, from its `name` and `label`."""
        return {}

    def name_in(self, label: str, stem: str) -> str | None:
        """The set's own name for a cell that a user has sorted into other folders, if the file shows it."""
        return None

    def stand_in_name(self, rank: int, per_class: int, group: int, member: int) -> str:
        """A name for a drawn cell of the class at `rank`, from which `groups` gives back its group."""
        return f"{rank}-{group}-{member}"
