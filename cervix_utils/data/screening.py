"""Plain statistics of a whole image, and the images that they show to be no cell, found before training."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from cervix_utils.data.fields import LARGEST_CELL
from cervix_utils.data.images import is_grey, square
from cervix_utils.data.reading import ReadCell
from cervix_utils.errors import name_some

THUMBNAIL = 64
FLAT = 0.1  # grey levels: an image with less contrast is blank, whatever the other images are like
FAINT = 6.0  # grey levels: the faintest cells of Herlev and SIPaKMeD have a contrast of 8
NOISY = 0.7  # the speckle of white noise is about 1, and that of a cell is under 0.5
BUSY = 0.33  # the most grain that a cell of Herlev or SIPaKMeD has
LARGE = 500.0  # pixels: no cell of Herlev or SIPaKMeD has so long a side
CAMERA_FRAME = 1000.0  # pixels: the side of the smallest usual photograph of a field
MASK_COLOURS = 8  # the most that a mask has, and far fewer than a photograph has

KINDS = {"blank": "blank crops", "noise": "noise", "field": "whole fields", "mask": "masks"}
DOUBTS = {  # for images that make up most of a class
    "noise": "Images as grainy as noise: {}. They are most of a class, so they are kept, in case they are "
    "noisy cells. Look at them in the report.",
    "field": "Images as large as whole fields: {}. They are most of a class, so they are kept, in case they "
    "are large cells. If they are fields, mark each cell (as in QuPath), and give the marks as --labels.",
}


class ImageStatistics(NamedTuple):
    """Measures of a whole image, which a network may never see or never have needed."""

    side: float  # the geometric mean of width and height, in the training cells' pixels
    contrast: float  # the standard deviation of a thumbnail, in grey levels
    grain: float  # how much of the contrast lies between neighbouring pixels of that thumbnail
    speckle: float  # the same, but a small or faint image does not count as smoother than it is
    grey: bool

    @classmethod
    def of(cls, pixels: np.ndarray, zoom: float = 1.0) -> "ImageStatistics":
        """`zoom` is the image's magnification, relative to that of the training cells."""
        height, width = pixels.shape[:2]
        contrast, step = _contrast_and_step(square(pixels, THUMBNAIL))
        grain, speckle = step / max(contrast, 1.0), step / max(contrast, FLAT)
        if 1 < min(height, width) < THUMBNAIL:  # the thumbnail was an enlargement, which smooths noise away
            small_contrast, small_step = _contrast_and_step(square(pixels, min(height, width)))
            speckle = small_step / max(small_contrast, FLAT)
        return cls((height * width) ** 0.5 / zoom, contrast, grain, speckle, is_grey(pixels))

    def emptiness(self, faintest: float) -> str:
        """Either "blank" or "noise" if the image shows nothing, and else "". A cell passes `faintest`."""
        if self.contrast <= max(faintest, FLAT):
            return "blank"
        if self.speckle > NOISY:
            return "blank" if self.contrast < FAINT else "noise"
        return ""


def _contrast_and_step(pixels: np.ndarray) -> tuple[float, float]:
    """The standard deviation, and the mean difference between neighbouring pixels."""
    channels = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
    down = np.abs(np.diff(channels, axis=1)).mean()
    across = np.abs(np.diff(channels, axis=2)).mean()
    return float(channels.std(axis=(1, 2)).mean()), float(down + across) / 2


class Screening(NamedTuple):
    """What `screen` finds among a collection's images."""

    statistics: list[ImageStatistics]  # of every image of the collection
    left_out: dict[int, str]  # the images that are no cell, each with one of the KINDS
    notes: list[str]


def screen(cells: Sequence[ReadCell], pixel_size: float | None) -> Screening:
    """Count and name the blanks, noise, whole fields and stray masks, which take no part in a model.

    `pixel_size` is None where it is only assumed.
    """
    statistics = [ImageStatistics.of(cell.image.pixels) for cell in cells]
    table = pd.DataFrame(statistics)
    table["name"] = [cell.source.name for cell in cells]
    table["label"] = [cell.source.label for cell in cells]
    faintest = min(FAINT, table["contrast"].quantile(0.9) / 6)  # all of a laboratory's files may be faint
    kinds = pd.Series([image.emptiness(faintest) for image in statistics])
    if not any(cell.source.mark for cell in cells):  # a marked cell is one, however crowded its place
        kinds[(kinds == "") & _is_field(table, pixel_size)] = "field"
    kinds[(kinds == "") & _is_stray_mask(table, cells)] = "mask"

    notes = []
    for kind, words in KINDS.items():
        is_kind = kinds == kind
        if not is_kind.any():
            continue
        named = f"{is_kind.sum():,} ({name_some(table['name'][is_kind].tolist())})"
        if kind in DOUBTS and is_kind.groupby(table["label"]).mean().max() > 0.5:
            kinds[is_kind] = ""
            notes.append(DOUBTS[kind].format(named))
        else:
            notes.append(f"Left out, as {words}: {named}.")
    return Screening(statistics, kinds[kinds != ""].to_dict(), notes)


def _is_stray_mask(table: pd.DataFrame, cells: Sequence[ReadCell]) -> pd.Series:
    """Drawings among photographs: masks that their names did not give away."""
    colours = pd.Series([Image.fromarray(cell.image.pixels).getcolors(MASK_COLOURS) for cell in cells])
    is_drawing = (table["contrast"] > FAINT) & colours.notna()  # Pillow gives None for too many colours
    return is_drawing & (is_drawing.mean() <= 0.8)  # a cell may have several masks


def _is_field(table: pd.DataFrame, pixel_size: float | None) -> pd.Series:
    side, usual_side = table["side"], table["side"].median()
    if pixel_size is None:
        largest_cell, usual_field = LARGE, CAMERA_FRAME
    else:
        largest_cell = usual_field = LARGEST_CELL / pixel_size
    if usual_side > usual_field:
        return side > usual_field
    is_outsize = side > 4 * usual_side
    return is_outsize & ((side > largest_cell) | (table["grain"] > BUSY))
