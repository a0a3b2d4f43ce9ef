"""Find the public sets under a path, decode them once, and say what is wrong with the copy."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervix_utils import cache
from cervix_utils.data.arrays import is_whole
from cervix_utils.data.cells import Cell, Cells
from cervix_utils.data.companions import Companions
from cervix_utils.data.datasets import DATASETS, Dataset
from cervix_utils.data.datasets.base import CELL, Match
from cervix_utils.data.reading import CellFile, ReadCell, read_cells
from cervix_utils.data.sources import READ_ALREADY, File, each_file
from cervix_utils.errors import CervixError, name_some
from cervix_utils.files import digest, read_json, write_json

Problems = dict[str, list[str]]  # missing, unexpected, altered, duplicated, conflicting and unreadable


@dataclass(frozen=True)
class Survey:
    """One copy of a public set: its cells, if any can be read, and how it differs from the official one."""

    dataset: Dataset
    cells: Cells | None
    skipped: dict[str, int]  # files that are not cells, by kind
    problems: Problems
    refusal: str = ""  # why none of its cells could be listed

    def as_json(self) -> dict[str, Any]:
        """What `cervix data --json` prints."""
        labels = Counter(self.cells.manifest["label"] if self.cells else [])
        return {
            "dataset": self.dataset.name,
            "cells": labels.total(),
            "classes": dict(labels),
            "groups": len(set(self.cells.groups())) if self.cells else 0,
            "official": self._official_counts(),
            "skipped": sum(self.skipped.values()),
            "skipped_by_kind": self.skipped,
            **self.problems,
        }

    def describe_problems(self) -> list[str]:
        """A line for each way in which the copy differs from the whole official set."""
        if self.refusal:
            return [self.refusal]
        lines = [f"{len(names)} {kind}: {name_some(names)}" for kind, names in self.problems.items() if names]
        here, official = self.as_json(), self._official_counts()
        if here["cells"] + len(self.problems["missing"]) < official["cells"]:
            lines.append(
                f"a part of the official set: {here['cells']:,} of its {official['cells']:,} cells, "
                f"and {here['groups']:,} of its {official['groups']:,} groups"
            )
        return lines

    def whole(self) -> Cells:
        """The cells, provided that none is lost or added: a study on other cells is another study.

        CRIC alone may be a part, of whole fields, which all its results then say.
        """
        if self.refusal:
            raise CervixError(self.refusal)
        differs = any(self.problems[kind] for kind in ("missing", "unexpected", "conflicting"))
        if self.cells is None or differs:
            lines = "".join(f"\n  {line}" for line in self.describe_problems())
            raise CervixError(
                f"This copy of {self.dataset.title} is not the whole official set:{lines}\n"
                f"Mend it, or get a new copy from {self.dataset.page}"
            )
        return self.cells

    def _official_counts(self) -> dict[str, int]:
        cells = [cell.split("/") for cell in self.dataset.official()]
        groups = self.dataset.groups(pd.DataFrame(cells, columns=["label", "name"]))
        return {"cells": len(cells), "groups": len(set(groups[self.dataset.widest_group]))}


def survey(root: Path, names: tuple[str, ...] | None = None) -> dict[str, Survey]:
    """Check the copies of the public sets that lie under a path.

    Parameters
    ----------
    root : Path
        A folder or an archive.
    names : tuple of str, optional
        The sets to look for. By default, all.

    Returns
    -------
    dict
        A `Survey` of each set that has a cell there, or an official archive that will not open.
    """
    if not root.exists():
        raise CervixError(f"{root} does not exist.")
    unopened = []
    others: Counter[str] = Counter()
    matches: dict[str, dict[File, Match]] = {name: {} for name in DATASETS}
    for file in each_file(root.resolve()):
        if file.is_litter or file.problem == READ_ALREADY:
            others["litter"] += 1
        elif file.problem:
            unopened.append(file)
        else:
            for name, dataset in DATASETS.items():
                if match := dataset.recognise(file):
                    matches[name][file] = match
                    break
            else:
                others["other file"] += 1

    surveys = {}
    for name in names or DATASETS:
        dataset = DATASETS[name]
        has_cells = any(match.role == CELL for match in matches[name].values())
        archives = {archive.name for archive in dataset.archives}
        if has_cells or any(file.name in archives for file in unopened):
            surveys[name] = _survey(dataset, matches[name], others, unopened)
    return surveys


def _survey(
    dataset: Dataset, matches: dict[File, Match], others: Counter[str], unopened: list[File]
) -> Survey:
    named_as_cells = [file for file, match in matches.items() if match.role == CELL]
    companions = Companions(lambda: named_as_cells)
    for file in named_as_cells:
        if kind := companions.kind_of(file):
            matches[file] = Match(kind)
    skipped = others + Counter(match.role for match in matches.values() if match.role != CELL)

    refusal = ""
    try:
        cells, problems = _decode_once(dataset, matches)
    except CervixError as error:  # it is this set's alone, and the others that lie here are still of use
        refusal = str(error)
        cells, problems = None, {"duplicated": [], "conflicting": [], "unreadable": [refusal]}
    problems["unreadable"] += [f"{file} ({file.problem})" for file in unopened]
    official = dataset.expected(matches)
    here = {}
    if cells is not None:
        here = {f"{cell.label}/{cell.name}": cell.checksum for cell in cells.manifest.itertuples()}
    problems["missing"] = [cell for cell in official if cell not in here]
    problems["unexpected"] = [cell for cell in here if cell not in official]
    problems["altered"] = [cell for cell in here if official.get(cell) and official[cell] != here[cell]]
    return Survey(dataset, cells, dict(skipped), problems, refusal)


def _decode_once(dataset: Dataset, matches: dict[File, Match]) -> tuple[Cells | None, Problems]:
    """The cells from the cache if no file has changed since they were decoded, and otherwise afresh."""
    listing = [(str(file), file.size, file.changed, match) for file, match in matches.items()]
    memo = cache.decoded_folder() / f"{dataset.name}-{digest(listing)}.json"
    with suppress(OSError, ValueError, KeyError):  # a missing or damaged cache is made again
        saved = read_json(memo)
        manifest = pd.DataFrame(saved["manifest"])
        cached = Cells(dataset.name, manifest.assign(**dataset.groups(manifest)))
        if is_whole(cached.pixels_file) and (not cached.has_masks or is_whole(cached.masks_file)):
            return cached, saved["problems"]
    cells, problems = _decode(dataset, dataset.list_cells(matches))
    if cells is not None and not problems["unreadable"]:  # a file may become readable without changing
        write_json(memo, {"manifest": cells.manifest.to_dict("list"), "problems": problems})
    return cells, problems


def _decode(dataset: Dataset, sources: list[CellFile]) -> tuple[Cells | None, Problems]:
    """Each cell once, however many files hold it."""
    found, unreadable = read_cells(sources)
    problems: Problems = {"duplicated": [], "conflicting": [], "unreadable": unreadable}
    first_of: dict[tuple[str, str], ReadCell] = {}
    for cell in found:
        first = first_of.setdefault((cell.source.label, cell.source.name), cell)
        if first is cell:
            continue
        if np.array_equal(cell.image.pixels, first.image.pixels):
            problems["duplicated"].append(str(cell.source.file))
        else:
            problems["conflicting"].append(f"{cell.source.file} (other pixels than {first.source.file})")
    cells = [
        Cell(source.label, source.name, image.pixels, image.file_format, mask)
        for source, image, mask in first_of.values()
    ]
    return (Cells.gather(dataset, cells) if cells else None), problems
