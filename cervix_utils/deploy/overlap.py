"""Which cells of a labelled set a model trained on."""

from collections.abc import Hashable
from functools import cache
from pathlib import PurePosixPath

import numpy as np

from cervix_utils.data.cells import Cells
from cervix_utils.data.datasets import HERLEV, SIPAKMED
from cervix_utils.data.datasets.cric import official_fields, official_marks
from cervix_utils.deploy.model import Model


def trained_on(cells: Cells, model: Model) -> np.ndarray:
    """Whether each cell trained the model: by its pixels or, as a public set's copies differ, by its name."""
    known = set()
    if (training := model.out_of_fold) is not None:
        labels = training.get("fine_label", training["label"])
        known = set(map(official_cell, training["file"], labels)) - {None}
    official = map(official_cell, cells.manifest["name"], cells.manifest["label"])
    return np.array(
        [name in known or model.trained_on(cells.image(cell)) for cell, name in enumerate(official)]
    )


def official_cell(name: str, label: str) -> Hashable:
    """What stands for a cell of a public set in every copy of it, or None for any other cell.

    `name` is as `collect` gives it: a path and, for a marked cell, "#" with its position or its number.
    """
    path, _, mark = name.partition("#")
    stem = PurePosixPath(path).stem.lower()
    if mark and stem in official_fields():
        number = mark.rpartition("#")[2]
        return stem, _cric_positions().get(f"{stem}#{number}", mark)
    if (in_herlev := HERLEV.name_in(label, stem)) in _herlev_names():
        return in_herlev
    if SIPAKMED.name_in(label, stem):
        return label.lower().removeprefix("im_"), stem
    return None


@cache
def _cric_positions() -> dict[str, str]:
    return {str(cell.Index): f"{cell.x},{cell.y}" for cell in official_marks().itertuples()}


@cache
def _herlev_names() -> set[str]:
    return {cell.rpartition("/")[2] for cell in HERLEV.official()}
