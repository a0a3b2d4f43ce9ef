"""Tell the images of cells from the other files that lie among them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from cervix_utils.data.companions import Companions
from cervix_utils.data.images import ENDINGS
from cervix_utils.data.sources import READ_ALREADY, File, each_file

HIDDEN = "hidden or system file"
NO_ENDING = "no ending"
OVERLAY = "picture made by --explain"
OVERLAY_NAME = re.compile(r"overlay-(\d{6,}\.png|field-\d{6,}\.jpg)")


def cell_images(root: Path, skipped: Counter[str]) -> Iterator[File]:
    """The files under `root` that may be cells, one at a time.

    Parameters
    ----------
    root : Path
        A folder, an archive, or one file, which is then tried whatever its name.
    skipped : Counter
        Gets the number of the other files, by kind.

    Returns
    -------
    iterator of File
        Files and archives that will not open are among them, so that the caller can name them.
    """
    for file, kind in sort_files(lambda: each_file(root)):
        is_named_directly = file.path == root and not file.member
        if kind is None or is_named_directly:
            yield file
        else:
            skipped[kind] += 1


def sort_files(files: Callable[[], Iterable[File]]) -> Iterator[tuple[File, str | None]]:
    """Each file, and the kind of thing that it is if it is no cell: hidden, a mask, a thumbnail, ".txt", ...

    `files` gives the files afresh on each call, so that they need not be held in memory.
    """
    companions = Companions(lambda: filter(_is_image, files()))
    for file in files():
        if _is_image(file):
            yield file, companions.kind_of(file)
        elif file.is_litter:
            yield file, HIDDEN
        elif OVERLAY_NAME.fullmatch(file.name):
            yield file, OVERLAY
        elif file.problem:
            yield file, READ_ALREADY if file.problem == READ_ALREADY else None
        else:
            yield file, file.ending or NO_ENDING


def _is_image(file: File) -> bool:
    if file.is_litter or file.problem or OVERLAY_NAME.fullmatch(file.name):
        return False
    return file.ending in ENDINGS
