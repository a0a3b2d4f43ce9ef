"""Drawn stand-ins for cells, named and grouped like the real ones. They serve tests and the smoke profile."""

import numpy as np

from cervix_utils.data.cells import Cell, Cells
from cervix_utils.data.datasets import DATASETS
from cervix_utils.data.images import CYTOPLASM, NUCLEUS

BACKGROUND_COLOUR, CYTOPLASM_COLOUR, NUCLEUS_COLOUR = (200, 200, 205), (150, 160, 185), (110, 80, 140)
CENTRED_SIDE = 56  # in pixels


def draw_cells(
    name: str, per_class: int = 12, seed: int = 0, leak: bool = False, group_size: int = 3
) -> list[Cell]:
    """Cells whose nucleus grows and darkens with the class. It lies off-centre, unless the set is centred.

    Parameters
    ----------
    name : str
        The public set whose classes and names they get.
    per_class, group_size : int
        The number of cells in each class, and in each group.
    seed : int
        The same seed draws the same cells.
    leak : bool
        If true, all classes look alike and each group has a stain of its own. A model can then only
        recognise the group, which tells the class as long as the group is on both sides of a split.

    Returns
    -------
    list of Cell
        With masks, if the public set has them.
    """
    dataset = DATASETS[name]
    random = np.random.default_rng(seed)
    stain_range = 80 if leak else 8
    cells = []
    for rank, label in enumerate(dataset.classes):
        grade = 0.5 if leak else rank / (len(dataset.classes) - 1)
        for number in range(per_class):
            group, member = divmod(number, group_size)
            if member == 0:
                stain = random.uniform(-1, 1, 3) * stain_range
            pixels, mask = _draw(random, grade, stain, dataset.centred)
            cell_name = dataset.stand_in_name(rank, per_class, group, member)
            cells.append(Cell(label, cell_name, pixels, "generated", mask if dataset.mask_suffix else None))
    return cells


def generate(name: str, per_class: int = 12, seed: int = 0, leak: bool = False, group_size: int = 3) -> Cells:
    """The cells of `draw_cells`, which explains the parameters, as a data set to train on."""
    return Cells.gather(DATASETS[name], draw_cells(name, per_class, seed, leak, group_size))


def _draw(
    random: np.random.Generator, grade: float, stain: np.ndarray, centred: bool
) -> tuple[np.ndarray, np.ndarray]:
    """One cell and its mask. `grade` runs from 0, a small and pale nucleus, to 1."""
    height, width = random.integers(40, 64, 2).tolist()
    centre_x, centre_y = random.uniform(-0.4, 0.4, 2).tolist()
    if centred:  # as if cut around a mark
        height = width = CENTRED_SIDE
        centre_x = centre_y = 0
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    radius = 0.2 + 0.3 * grade
    mask = np.zeros((height, width), np.uint8)
    mask[np.hypot(x, y) < 0.95] = CYTOPLASM
    mask[np.hypot(x - centre_x, y - centre_y) < radius] = NUCLEUS

    nucleus_colour = np.array(NUCLEUS_COLOUR) * (1 - grade / 2)
    colours = np.array([BACKGROUND_COLOUR, CYTOPLASM_COLOUR, nucleus_colour])
    noise = random.normal(0, 4, (height, width, 3))
    pixels = colours[mask] + stain + noise
    return pixels.clip(0, 255).astype(np.uint8), mask
