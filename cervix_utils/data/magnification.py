"""Bring a user's cells to one pixel size, in micrometres, and say how it is known."""

import math
import statistics

import numpy as np
from PIL import Image

from cervix_utils.data.reading import ReadCell, check_total
from cervix_utils.errors import CervixError, name_some

USUAL_SIDE = 27.0  # the median crop of both public sets, assumed where no pixel size is known
TOLERANCE = 0.02  # sizes that differ by less are one size, rounded in two ways
MAX_RESAMPLING = 10  # no two objectives that show a cell differ by more


def to_one_scale(
    cells: list[ReadCell], given: float | None, known: float | None, notes: list[str]
) -> tuple[list[ReadCell], float, str]:
    """The cells at one pixel size, that size, and its source: "given", "stated", "known" or "assumed"."""
    stated = {cell.source.name: cell.image.pixel_size for cell in cells if cell.image.pixel_size}
    if given:
        if others := _disagreeing(stated, given):
            notes.append(f"--pixel-size {given:g} is used, though files state {name_some(others, 3)}.")
        return cells, given, "given"
    was_cut_at_known = known and cells[0].source.mark
    if stated and not was_cut_at_known and (pixel_size := _stated_size(cells, stated, notes)):
        return _resampled(cells, pixel_size), pixel_size, "stated"
    if known:
        return cells, known, "known"
    median_area = float(np.median([cell.image.pixels.size / 3 for cell in cells]))
    return cells, USUAL_SIDE / median_area**0.5, "assumed"


def _stated_size(cells: list[ReadCell], stated: dict[str, float], notes: list[str]) -> float | None:
    """The median of the sizes that the files state, unless too few state one."""
    median = statistics.median_low(stated.values())
    others = _disagreeing(stated, median)
    silent = [cell.source.name for cell in cells if cell.source.name not in stated]
    if others and silent:
        raise CervixError(
            f"The files state several pixel sizes, such as {median:.3g} µm and {others[0]}, so that of the "
            f"files that state none is unknown: {name_some(silent, 5)}. Save it in them or leave them out. "
            "If all images have one magnification, give --pixel-size."
        )
    if len(silent) > len(stated):
        notes.append(
            f"Most files state no pixel size, so the {median:.3g} µm of {name_some(list(stated), 3)} is not "
            "used. If it holds for all, give it with --pixel-size."
        )
        return None
    if others:
        notes.append(f"Resampled to {median:.3g} µm a pixel, from {name_some(others, 3)}.")
    if silent:
        notes.append(f"Taken to have {median:.3g} µm a pixel, as the others state: {name_some(silent, 3)}.")
    return median


def _agree(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=TOLERANCE)


def _disagreeing(stated: dict[str, float], pixel_size: float) -> list[str]:
    return [f"{size:.3g} µm in {name}" for name, size in stated.items() if not _agree(size, pixel_size)]


def _resampled(cells: list[ReadCell], pixel_size: float) -> list[ReadCell]:
    zooms = [(cell.image.pixel_size or pixel_size) / pixel_size for cell in cells]
    check_total(sum(cell.image.pixels.size / 3 * zoom**2 for cell, zoom in zip(cells, zooms, strict=True)))
    resampled = []
    for cell, zoom in zip(cells, zooms, strict=True):
        if not 1 / MAX_RESAMPLING <= zoom <= MAX_RESAMPLING:
            raise CervixError(
                f"{cell.source.name} states {cell.image.pixel_size:.3g} µm a pixel, and most files about "
                f"{pixel_size:.3g}. Leave it out or, if it states this wrongly, give --pixel-size."
            )
        if _agree(zoom, 1):
            resampled.append(cell)
            continue
        picture = Image.fromarray(cell.image.pixels)
        width, height = (max(1, round(side * zoom)) for side in picture.size)
        pixels = np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC))
        resampled.append(cell._replace(image=cell.image._replace(pixels=pixels, pixel_size=pixel_size)))
    return resampled
