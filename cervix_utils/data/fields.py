"""Cut a cell out of a whole field, around the point that marks its nucleus."""

from typing import NamedTuple

import numpy as np

CELL_SIZE = 40.0  # in micrometres: the side of the square that is cut, which holds all that a window shows


class Mark(NamedTuple):
    """A cell's nucleus in its field: the column and the row of a pixel, from 0 at the top left."""

    x: int
    y: int


def side_in_pixels(pixel_size: float, cell_size: float = CELL_SIZE) -> int:
    """The side of a cell's square. It is even, so that the mark lies in its middle."""
    return 2 * max(1, round(cell_size / pixel_size / 2))


def cut(field: np.ndarray, mark: Mark, side: int) -> np.ndarray:
    """The square around a mark. What lies beyond the field's edge gets the mean colour of the rest."""
    top, left = mark.y - side // 2, mark.x - side // 2
    inside = field[max(top, 0) : top + side, max(left, 0) : left + side]
    if inside.shape[:2] == (side, side):
        return inside.copy()
    square = np.empty((side, side, 3), field.dtype)
    square[:] = inside.mean(axis=(0, 1)).round()
    first_row, first_column = max(-top, 0), max(-left, 0)
    height, width = inside.shape[:2]
    square[first_row : first_row + height, first_column : first_column + width] = inside
    return square
