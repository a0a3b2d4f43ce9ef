"""The one path from files to the pixels of cells, for the public sets and a user's alike."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cervix_utils.data.fields import Mark, cut
from cervix_utils.data.images import MAX_PIXELS, Decoded, decode, mask_regions, pixel_count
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
    side: int = 0  # of the square to cut around `mark`, in pixels


class ReadCell(NamedTuple):
    """A cell's image, and its mask's regions if it has a mask."""

    source: CellFile
    image: Decoded
    mask: np.ndarray | None = None


def read_cells(sources: list[CellFile]) -> tuple[list[ReadCell], list[str]]:
    """Decode each file once, and cut out its cells.

    Returns
    -------
    cells : list of ReadCell
        Those that could be read.
    unreadable : list of str
        Each file that could not, with the cause.
    """
    in_file: dict[File, list[CellFile]] = defaultdict(list)
    for source in sources:
        in_file[source.file].append(source)
    mask_files = {source.mask for source in sources if source.mask}

    cells, masks, unreadable = [], {}, []
    for file, content in read_files(sorted([*in_file, *mask_files], key=str)):
        try:
            image = decode(content)
        except ValueError as error:
            unreadable.append(f"{file} ({error})")
            continue
        if file in mask_files:
            masks[file] = mask_regions(image.pixels)
        else:
            cells += [ReadCell(source, _cut(image, source)) for source in in_file[file]]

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
            "Each should be a crop of one cell. If they are, train on a part of them."
        )


def _cut(image: Decoded, source: CellFile) -> Decoded:
    """The whole image or, of a field, the square around the cell's mark."""
    if source.mark is None:
        return image
    return image._replace(pixels=cut(image.pixels, source.mark, source.side))
