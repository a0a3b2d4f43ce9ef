"""Drawn stand-ins for cells, named and grouped like the real ones. They serve tests and the smoke profile."""

import numpy as np

from cervix_utils.data.cells import Cell, Cells
from cervix_utils.data.datasets import BATCH_GAP, DATASETS
from cervix_utils.data.images import CYTOPLASM, NUCLEUS


def draw_cells(
    name: str, per_class: int = 12, seed: int = 0, leak: bool = False, group_size: int = 3
) -> list[Cell]:
    """Cells whose nucleus grows and darkens with the class, and lies off-centre.

    With `leak`, all classes look alike and each group has a stain of its own. A model can then only
    recognise the group, which tells the class as long as the group is on both sides of a split.
    """
    dataset, random = DATASETS[name], np.random.default_rng(seed)
    cells = []
    for rank, label in enumerate(dataset.classes):
        grade = 0.5 if leak else rank / (len(dataset.classes) - 1)
        for number in range(per_class):
            group, member = divmod(number, group_size)
            if member == 0:
                stain = random.uniform(-1, 1, 3) * (80 if leak else 8)
            pixels, mask = _draw(random, grade, stain)
            if name == "herlev":
                field = (1 + rank * per_class + group) * 2 * BATCH_GAP + member // 2
                cells.append(Cell(label, f"{field}-{field + 1}-{member + 1:03}", pixels, "generated", mask))
            else:
                cells.append(Cell(label, f"{group + 1:03}_{member + 1:02}", pixels, "generated"))
    return cells


def generate(name: str, per_class: int = 12, seed: int = 0, leak: bool = False, group_size: int = 3) -> Cells:
    return Cells.gather(DATASETS[name], draw_cells(name, per_class, seed, leak, group_size))


def _draw(random: np.random.Generator, grade: float, stain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    height, width = random.integers(40, 64, 2)
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    centre = random.uniform(-0.4, 0.4, 2)
    mask = np.zeros((height, width), np.uint8)
    mask[np.hypot(x, y) < 0.95] = CYTOPLASM
    mask[np.hypot(x - centre[0], y - centre[1]) < 0.2 + 0.3 * grade] = NUCLEUS
    colours = np.array([[200, 200, 205], [150, 160, 185], np.array([110, 80, 140]) * (1 - grade / 2)])
    pixels = colours[mask] + stain + random.normal(0, 4, (height, width, 3))
    return pixels.clip(0, 255).astype(np.uint8), mask
