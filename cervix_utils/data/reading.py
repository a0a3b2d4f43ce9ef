"""The one path from files to the pixels of cells, for the public sets and a user's alike."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cervix_utils.data.fields import CELL_SIZE, Mark, cut, locate, no_pixel_size, side_in_pixels
from cervix_utils.data.images import MAX_FIELD_PIXELS, MAX_PIXELS, Decoded, decode, mask_regions, pixel_count
from cervix_utils.data.sources import File, read_files
from cervix_utils.errors import CervixError

MAX_TOTAL_PIXELS = 3_000_000_000  # about 80,000 cells of SIPaKMeD's size; training holds them in memory


class CellFile(NamedTuple):
    """Where a cell lies, and what its folders, name or row say of it."""

    file: File
    label: str
    name: str
    mask: File | None = None
    mark: Mark | None = None  # its nucleus, if the file is a whole field
    groups: tuple[str, ...] = ()  # cells that share any one of these stay together
    side: int = 0  # of the square to cut around `mark`, in pixels, where a public set fixes it


class ReadCell(NamedTuple):
    """A cell's image, and its mask's regions if it has a mask."""

    source: CellFile
    image: Decoded
    mask: np.ndarray | None = None


def read_cells(
    sources: list[CellFile], pixel_size: float | None = None, cell_size: float = CELL_SIZE
) -> tuple[list[ReadCell], list[str]]:
    """Decode each file once, and cut out its cells. No field is kept.

    Parameters
    ----------
    sources : list of CellFile
        The cells.
    pixel_size : float, optional
        Of the fields, in micrometres. By default, what each states.
    cell_size : float
        The side of the square around a mark, in micrometres.

    Returns
    -------
    cells : list of ReadCell
        Those that could be read.
    unreadable : list of str
        Each file or mark that could not, with the cause.
    """
    in_file: dict[File, list[CellFile]] = defaultdict(list)
    for source in sources:
        in_file[source.file].append(source)
    mask_files = {source.mask for source in sources if source.mask}

    cells, masks, unreadable = [], {}, []
    cut_pixels = 0
    for file, content in read_files(sorted([*in_file, *mask_files], key=str)):
        is_field = any(source.mark for source in in_file[file])
        try:
            image = decode(content, MAX_FIELD_PIXELS if is_field else MAX_PIXELS)
        except ValueError as error:
            unreadable.append(f"{file} ({error})")
            continue
        if file in mask_files:
            masks[file] = mask_regions(image.pixels)
        for source in in_file[file]:
            try:
                cell = _cut(image, source, pixel_size or image.pixel_size, cell_size)
            except ValueError as error:
                unreadable.append(f"{source.name} ({error})")
                continue
            cells.append(ReadCell(source, cell))
            cut_pixels += cell.pixels.size // 3
            check_total(cut_pixels)

    misfits = set(masks)
    for position, (source, image, _) in enumerate(cells):
        if source.mask in masks and masks[source.mask].shape == image.pixels.shape[:2]:
            cells[position] = ReadCell(source, image, masks[source.mask])
            misfits.discard(source.mask)
    misfits &= {cell.source.mask for cell in cells}
    unreadable += sorted(f"{file} (not the size of its cell)" for file in misfits)
    return cells, unreadable


def check_headers(files: Iterable[File]) -> None:
    """Refuse images that have too many pixels in all, from their headers and before any is decoded."""
    total = 0
    for _, content in read_files(sorted(files, key=str)):
        if isinstance(content, bytes):
            with suppress(ValueError):  # it is named when it is decoded
                count = pixel_count(content)
                total += count if count <= MAX_PIXELS else 0
        check_total(total)


def check_total(pixels: float) -> None:
    """Refuse more pixels than training can hold."""
    if pixels > MAX_TOTAL_PIXELS:
        raise CervixError(
            f"The images are past the limit of {MAX_TOTAL_PIXELS:,} pixels in all. "
            "Each should be a crop of one cell, or a field whose cells --labels marks. "
            "If they are, train on a part of them."
        )


def _cut(image: Decoded, source: CellFile, pixel_size: float | None, cell_size: float) -> Decoded:
    """The whole image or, of a field, the square around the cell's nucleus."""
    if source.mark is None:
        return image
    if source.side:
        return image._replace(pixels=cut(image.pixels, source.mark, source.side))
    if pixel_size is None:
        raise no_pixel_size(str(source.file))
    nucleus = locate(image.pixels, source.mark, pixel_size)
    return image._replace(pixels=cut(image.pixels, nucleus, side_in_pixels(pixel_size, cell_size)))
