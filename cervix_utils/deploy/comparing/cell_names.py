"""What a published test's cells are called in a table, and which cell a row of someone's table means."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cervix_utils.data.cells import Cells
from cervix_utils.data.datasets.cric import CRIC, official_marks
from cervix_utils.data.matching import ImageFinder
from cervix_utils.data.sources import File
from cervix_utils.data.spelling import plain_label, plain_number

# Where a cell lies in the official download, below the folder that holds the classes.
OFFICIAL_PATHS = {"herlev": "{label}/{name}.BMP", "sipakmed": "im_{Label}/CROPPED/{name}.bmp"}


def official_names(cells: Cells) -> pd.DataFrame:
    """Each cell's `file`. A cell that is marked in a field also has that `image`, and its `x` and `y`."""
    manifest = cells.manifest
    if cells.dataset is CRIC:
        marks = official_marks().loc[manifest["name"]].reset_index()
        return marks[["x", "y"]].assign(file=marks["name"], image=marks["field"] + ".png")
    form = OFFICIAL_PATHS.get(cells.name, "{label}/{name}")
    pairs = zip(manifest["label"], manifest["name"], strict=True)
    return pd.DataFrame(
        {"file": [form.format(label=label, Label=label.title(), name=name) for label, name in pairs]}
    )


class CellFinder:
    """Finds the cells that a row names, as a labels file's rows find their images.

    Parameters
    ----------
    cells : Cells
        The cells to choose from.
    test : str
        What a message calls them.
    """

    def __init__(self, cells: Cells, test: str) -> None:
        self.classes = cells.dataset.spellings
        names = official_names(cells)
        self.is_marked = "image" in names
        root = Path(test)
        self.cells_in: dict[File, list[int]] = defaultdict(list)
        if self.is_marked:
            files = [File(root / image) for image in names["image"]]
            self.numbers = [name.rpartition("#")[2] for name in names["file"]]
            self.marks = names[["x", "y"]].to_numpy().tolist()
        else:
            pairs = zip(cells.manifest["label"], cells.manifest["name"], strict=True)
            files = [File(root / label / f"{name}.bmp", folders=(label,)) for label, name in pairs]
        for cell, file in enumerate(files):
            self.cells_in[file].append(cell)
        self.images = ImageFinder(list(self.cells_in), root)

    def find(self, name: str, folders: Sequence[str] = (), position: Sequence[float] = ()) -> tuple[int, ...]:
        """The cell with this name, or at this position of this field. A nucleus may be marked twice.

        A class among the name's own folders, or else among `folders`, tells cells of one name apart. Other
        folders do not count, so the cells may lie anywhere. A ValueError says why no cell was found.
        """
        *own_folders, file_name = re.split(r"[\\/]", name)
        if self.is_marked:
            return self._marked(file_name, position)
        if label := self._class_among(own_folders):
            return tuple(self.cells_in[self.images.find(f"{label}/{file_name}")])
        if label := self._class_among(folders):
            file_name = f"{label}/{file_name}"
        return tuple(self.cells_in[self.images.find(file_name)])

    def _class_among(self, folders: Sequence[str]) -> str | None:
        labels = (self.classes.get(plain_label(folder)) for folder in reversed(folders))
        return next(filter(None, labels), None)

    def _marked(self, name: str, position: Sequence[float]) -> tuple[int, ...]:
        field, *numbers = name.split("#")
        in_field = self.cells_in[self.images.find(field)]
        if numbers:
            number = plain_number(Path(numbers[-1]).stem)  # a crop may be saved as <field>#<cell_id>.png
            if numbered := tuple(cell for cell in in_field if self.numbers[cell] == number):
                return numbered
        if not position:
            raise ValueError(f"{name} names no cell. Give <field>#<cell_id>, or the columns x and y")

        x, y = position
        for first_pixel in (0, 1):  # we count from 0, and CRIC's own table from 1
            mark = [x - first_pixel, y - first_pixel]
            if marked := tuple(cell for cell in in_field if self.marks[cell] == mark):
                return marked
        raise ValueError(f"{field} has no cell at x = {x:g}, y = {y:g}")
