"""Stored steps for the checks beyond the papers: a model on another data set, and what a shortcut can see."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cervix_utils.data.cells import Cells
from cervix_utils.data.images import BACKGROUND
from cervix_utils.training.jobs import Inputs, Job, Output
from cervix_utils.training.runs import FromRun


@dataclass(frozen=True)
class Transfer(FromRun):
    """A run's logits for every cell of another data set."""

    target: Cells

    kind = "transfer"

    def inputs(self) -> Inputs:
        return {"images": self.target.squares_file(self.run.recipe.size, self.run.recipe.crop)}

    def compute(self, inputs: Inputs, device: str) -> Output:
        from cervix_utils.training.loop import apply, load_images
        from cervix_utils.training.models import restore

        model = restore(self.run.recipe, self.run.classes, inputs["weights"], device)
        logits = apply(model, load_images(inputs["images"], device), self.run.recipe.batch)
        table = pd.DataFrame(logits.astype(np.float16)).add_prefix("logit_")
        return Output(table.assign(cell=np.arange(len(table), dtype=np.int32)))


@dataclass(frozen=True)
class Colours(Job):
    """Each cell's mean colour and, where there are masks, the mean and spread of its background's."""

    cells: Cells

    kind = "colours"

    def describe(self) -> dict[str, Any]:
        return {"version": 1, "data": self.cells.fingerprint, "masks": self.cells.masks_fingerprint}

    def inputs(self) -> Inputs:
        return {"pixels": self.cells.pixels_file} | (
            {"masks": self.cells.masks_file} if self.cells.has_masks else {}
        )

    def compute(self, inputs: Inputs, device: str) -> Output:
        arrays = {name: np.load(path, mmap_mode="r") for name, path in inputs.items()}
        rows = []
        for region in map(self.cells.region, range(len(self.cells))):
            pixels = arrays["pixels"][region]
            found = {"mean": pixels.mean(axis=0)}
            if "masks" in arrays and len(background := pixels[arrays["masks"][region] == BACKGROUND]):
                found |= {"background": background.mean(axis=0), "background_spread": background.std(axis=0)}
            rows.append({f"{name}_{c}": rgb[i] for name, rgb in found.items() for i, c in enumerate("rgb")})
        return Output(pd.DataFrame(rows, dtype=np.float32))
