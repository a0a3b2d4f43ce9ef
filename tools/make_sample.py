"""Make cervix_utils/sample/ again, from the copy of CRIC in CERVIX_DATA.

The cells are those that notebook 07 draws under the profile `cpu`, whose network is trained if need be.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from cervix_utils import Cells, Run, Split, Study, outcomes
from cervix_utils.data.datasets.cric import official_marks
from cervix_utils.data.images import decode, square
from cervix_utils.data.sample import AUGMENTED_ROWS, FIELD, FOLDER, cell_file
from cervix_utils.data.sources import each_file, read_files
from cervix_utils.files import data_folder
from cervix_utils.training.augment import augment, draw

OF_EACH_CLASS, OF_EACH_OUTCOME = 8, 4
AUGMENTED_SIDE, AUGMENTED_DRAWS = 128, 5


def save(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=90, optimize=True)


def drawn_cells(study: Study, cric: Cells) -> set[int]:
    """Held-out cells at random within each class and each outcome, in the order that notebook 07 draws."""
    recipe = replace(study.profile.paper_a_large, epochs=study.profile.paper_a_on(cric).epochs)
    run = Run(cric, 2, Split("field", 5), 0, recipe, keep={"weights"})
    held_out = outcomes(study.compute({"run": [run]})["run"])
    drawn = set()
    for columns, count in ((["original_class"], OF_EACH_CLASS), (["label", "prediction"], OF_EACH_OUTCOME)):
        for _, rows in held_out.groupby(columns):
            drawn.update(rows.sample(frac=1, random_state=0)["cell"].head(count))
    return drawn


def augmented_sheet(pixels: np.ndarray) -> np.ndarray:
    """A row for each augmentation: the cell, and then some draws."""
    original = square(pixels, AUGMENTED_SIDE)
    batch = torch.tensor(original).permute(2, 0, 1).expand(AUGMENTED_DRAWS, -1, -1, -1) / 255
    draws = draw(AUGMENTED_DRAWS, torch.Generator().manual_seed(0))
    rows = []
    for names in AUGMENTED_ROWS:
        changed = (augment(batch, names, draws) * 255).round().byte()
        rows.append(np.hstack([original, *changed.permute(0, 2, 3, 1).numpy()]))
    return np.vstack(rows)


def save_field() -> None:
    """Its pixels, and its marks as a user would write them."""
    _, content = next(read_files(file for file in each_file(data_folder()) if file.stem == FIELD))
    save(decode(content).pixels, FOLDER / "field.jpg")
    marks = official_marks().query("field == @FIELD").assign(file="field.jpg")
    marks[["file", "x", "y", "label"]].to_csv(FOLDER / "marks.csv", index=False)


def main() -> None:
    study = Study("cpu", "sample")
    cric = study.cells("cric")
    drawn = cric.manifest.loc[sorted(drawn_cells(study, cric))]
    shutil.rmtree(FOLDER / "cells", ignore_errors=True)
    for row in drawn.itertuples():
        save(cric.image(row.Index), FOLDER / cell_file(row.label, row.name))
    first_lsil = drawn.index[drawn["label"] == "LSIL"][0]
    save(augmented_sheet(cric.image(first_lsil)), FOLDER / "augmented.jpg")
    save_field()


if __name__ == "__main__":
    main()
