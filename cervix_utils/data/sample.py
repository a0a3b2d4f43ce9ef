"""The few cells of CRIC that travel with the package, so that figures show real cells with no data."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from cervix_utils.data.cells import Cell, Cells
from cervix_utils.data.datasets.cric import CRIC
from cervix_utils.data.images import decode
from cervix_utils.files import PACKAGE

FOLDER = PACKAGE / "sample"
# The field in field.jpg. It was chosen for its looks, and the cells were not.
FIELD = "7f725f332e420bc3c96533e342802d4c"
# What each row of augmented.jpg shows: these augmentations, together.
AUGMENTED_ROWS = (("flip",), ("colour",), ("affine",), ("flip", "colour", "affine"))


class Sample(Cells):
    """The sample's cells, to look at. They are too few to train on, and are never cached."""

    def __repr__(self) -> str:
        return f"{self.dataset.title} (a sample of a JPEG copy)"

    def image(self, index: int) -> np.ndarray:
        return _read(FOLDER / cell_file(self.manifest["label"][index], self.manifest["name"][index]))

    def field(self) -> tuple[np.ndarray, pd.DataFrame]:
        """One whole field, and a table with the `x`, `y` and `label` of each cell that is marked in it."""
        return _read(FOLDER / "field.jpg"), pd.read_csv(FOLDER / "marks.csv")

    def augmented(self) -> dict[str, list[np.ndarray]]:
        """For each of paper A's augmentations, one cell as it is and then after some random draws.

        The training's own code made these pictures. They are stored because that code needs torch.
        """
        sheet = _read(FOLDER / "augmented.jpg")
        pictures = {}
        for names, row in zip(AUGMENTED_ROWS, np.vsplit(sheet, len(AUGMENTED_ROWS)), strict=True):
            side, width = row.shape[:2]
            pictures[" + ".join(names)] = np.hsplit(row, width // side)
        return pictures


@cache
def cric_sample() -> Sample:
    """The cells of CRIC that are installed with the package. Its licence allows showing them, with credit.

    Returns
    -------
    Cells
        With a `manifest` and an `image(row)`. They also have a whole `field()` with its marks, and the
        pictures of one cell `augmented()`.

    Examples
    --------
    >>> plt.imshow(plots.cric_sample().image(0))
    """
    cells = []
    for label in CRIC.classes:
        for path in sorted((FOLDER / "cells" / label).glob("[!.]*.jpg")):
            cells.append(Cell(label, path.stem.replace("_", "#"), _read(path), "JPEG"))
    return Sample(CRIC.name, Cells.listed(CRIC, cells).manifest)


def cell_file(label: str, name: str) -> Path:
    """Where a cell lies in the sample's folder."""
    return Path("cells", label, f"{name.replace('#', '_')}.jpg")


def picture_of(cells: Cells, row: int) -> np.ndarray | None:
    """A cell's pixels. Published results hold none, so then it is the sample's picture of it, or None."""
    if cells.has_pixels:
        return cells.image(row)
    path = FOLDER / cell_file(cells.manifest["label"][row], cells.manifest["name"][row])
    return _read(path) if path.exists() else None


def _read(path: Path) -> np.ndarray:
    return decode(path.read_bytes()).pixels
