"""Cut a cell out of a whole field, around the point that marks its nucleus."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from cervix_utils.data.windows import Window
from cervix_utils.errors import CervixError

CELL_SIZE = 40.0  # in micrometres: the side of the square that is cut, which holds all that a window shows
SMALLEST_CELL, LARGEST_CELL = 5.0, 150.0  # in micrometres: the largest crop of Herlev has a side of 96

Point = tuple[float, float]


class Mark(NamedTuple):
    """A cell's nucleus in its field: the column and the row of a pixel, from 0 at the top left.

    With an `outline`, they are only its middle, and `locate` looks for the nucleus.
    """

    x: float
    y: float
    outline: tuple[Point, ...] = ()  # the corners of a box or a polygon around the cell
    in_micrometres: bool = False

    @classmethod
    def around(cls, outline: list[Point]) -> "Mark":
        """The mark of a cell that lies within these corners."""
        middle = (np.min(outline, axis=0) + np.max(outline, axis=0)) / 2
        x, y = middle.tolist()
        return cls(x, y, tuple(outline))

    def in_pixels(self, pixel_size: float) -> "Mark":
        """The same mark, with any micrometres converted."""
        if not self.in_micrometres:
            return self
        outline = tuple((x / pixel_size, y / pixel_size) for x, y in self.outline)
        return Mark(self.x / pixel_size, self.y / pixel_size, outline)

    def lies_in(self, width: int, height: int) -> bool:
        """One pixel beyond the edge still counts, as some programs count from 0 and others from 1."""
        return -1 <= self.x <= width and -1 <= self.y <= height


def check_cell_size(cell_size: float | None) -> None:
    """Refuse a --cell-size that cannot be that of a cell."""
    if cell_size is not None and not SMALLEST_CELL <= cell_size <= LARGEST_CELL:
        raise CervixError(
            f"--cell-size is in micrometres, from {SMALLEST_CELL:g} to {LARGEST_CELL:g}, not {cell_size:g}."
        )


def no_pixel_size(field: str) -> CervixError:
    """The error for a field whose scale is neither given, stated nor known."""
    return CervixError(
        f"Marked cells are cut at a size in micrometres, and {field} states no pixel size. "
        "Add --pixel-size, in micrometres (about 0.25 with a 40× objective)."
    )


def side_in_pixels(pixel_size: float, cell_size: float = CELL_SIZE) -> int:
    """The side of a cell's square. It is even, so that the mark lies in its middle."""
    return 2 * max(1, round(cell_size / pixel_size / 2))


def locate(field: np.ndarray, mark: Mark, pixel_size: float) -> Mark:
    """A mark in pixels and on its cell's nucleus. A ValueError says why it marks no cell of this field."""
    mark = mark.in_pixels(pixel_size)
    height, width = field.shape[:2]
    if not mark.lies_in(width, height):
        raise ValueError(f"the mark lies outside its image, which has {width} × {height} pixels")
    if not mark.outline:
        return mark
    extent = np.ptp(mark.outline, axis=0).max() * pixel_size
    if extent > LARGEST_CELL:
        raise ValueError(f"the outline is {extent:.0f} µm across, and so is a region and not one cell")
    x, y = _nucleus_within(field, np.array(mark.outline), pixel_size)
    return Mark(x, y, mark.outline)


def _nucleus_within(field: np.ndarray, outline: np.ndarray, pixel_size: float) -> Point:
    """What lies outside the outline is painted light, so that a neighbour's nucleus is not found instead."""
    height, width = field.shape[:2]
    left, top = np.clip(outline.min(axis=0), 0, (width - 1, height - 1)).astype(int).tolist()
    right, bottom = np.ceil(outline.max(axis=0)).astype(int).tolist()
    box = field[top : max(bottom, top + 1), left : max(right, left + 1)].copy()
    inside = Image.new("1", (box.shape[1], box.shape[0]))
    ImageDraw.Draw(inside).polygon((outline - (left, top)).ravel().tolist(), fill=1)
    box[~np.asarray(inside)] = box.max(axis=(0, 1))
    row, column = Window(CELL_SIZE).find_nucleus(box, pixel_size)
    return left + min(int(column), box.shape[1] - 1), top + min(int(row), box.shape[0] - 1)


def cut(field: np.ndarray, mark: Mark, side: int) -> np.ndarray:
    """The square around a mark. What lies beyond the field's edge gets the mean colour of the rest."""
    top, left = math.floor(mark.y) - side // 2, math.floor(mark.x) - side // 2
    inside = field[max(top, 0) : top + side, max(left, 0) : left + side]
    if inside.shape[:2] == (side, side):
        return inside.copy()
    square = np.empty((side, side, 3), field.dtype)
    square[:] = inside.mean(axis=(0, 1)).round()
    first_row, first_column = max(-top, 0), max(-left, 0)
    height, width = inside.shape[:2]
    square[first_row : first_row + height, first_column : first_column + width] = inside
    return square
