"""Find the image that a row of a table, or a GeoJSON file, names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from cervix_utils.data import columns
from cervix_utils.data.images import ENDINGS
from cervix_utils.data.sources import File
from cervix_utils.data.spelling import is_date, is_rounded, plain, plain_number
from cervix_utils.data.tables import Table
from cervix_utils.errors import name_some

FULL_PATH = re.compile(r"[A-Za-z]:|(\.\.)?[\\/]|file:|https?:")  # or one that starts outside the root
SUMMARY_ROW = re.compile(r"(grand |sub)?totals?:?|sum:?|count:?")


class MissingImage(ValueError):
    """No image has the name."""


def steps_of(name: str) -> tuple[str, ...]:
    """The folders and the file in a path, with either slash, in their plain spelling."""
    return tuple(plain(part) for part in re.split(r"[\\/]", name) if part.strip() not in ("", ".", ".."))


def _loosely(steps: tuple[str, ...]) -> tuple[str, ...]:
    """A path without an image's ending, and without the leading zeros that a spreadsheet drops."""
    name = PurePosixPath(steps[-1])
    stem = name.stem if name.suffix in ENDINGS else name.name
    return (*steps[:-1], plain_number(stem))


def _lies_in(file: File, folder: str) -> bool:
    return set(map(plain_number, steps_of(folder))) <= set(map(plain_number, file.folders))


class ImageFinder:
    """Finds the image that a table names: by its name, with any ending or none, and any folders above it.

    Parameters
    ----------
    images : list of File
        The images to choose from.
    root : Path or str
        Where they lie, for messages.
    """

    def __init__(self, images: list[File], root: Path | str) -> None:
        self.images, self.root = images, root
        self.exact, self.by_stem, self.loose = _Index(), _Index(), _Index()
        for file in images:
            steps = steps_of("/".join(file.parts))
            depth = len(file.folders) + 1
            self.exact.add(file, steps, depth)
            self.by_stem.add(file, (*steps[:-1], PurePosixPath(steps[-1]).stem), depth)
            self.loose.add(file, _loosely(steps), depth)

    def find(self, name: str, folders: Sequence[str] = ()) -> File:
        """The one image with this name. A ValueError says that there is none, or that there are several.

        Among several, those are chosen that lie in the first of `folders`, then in the next, and so on.
        """
        steps = steps_of(name)
        if not steps:
            raise ValueError("its file is empty")
        is_full_path = bool(FULL_PATH.match(name))
        matches = (
            self.exact.get(steps, is_full_path)
            or self.by_stem.get(steps, is_full_path)
            or self.loose.get(_loosely(steps), is_full_path)
        )
        if not matches and (is_rounded(name) or is_date(name)):
            raise ValueError(f"a spreadsheet has turned a name into {name}; format that column as text")
        if not matches:
            raise MissingImage(f"the image {name} is missing from {self.root}")
        narrowed = matches
        for folder in folders:
            if len(narrowed) > 1:
                narrowed = [file for file in narrowed if _lies_in(file, folder)]
        if len(narrowed) == 1:
            return narrowed[0]
        # On Linux, names may differ in letter case alone.
        same_case = [file for file in matches if f"/{file}".endswith("/" + name.replace("\\", "/"))]
        if len(same_case) != 1:
            raise ValueError(f"{name} could be any of {name_some(list(map(str, matches[:4])), 3)}")
        return same_case[0]

    def find_all(self, names: list[str]) -> set[File]:
        """The images of those names that lead to exactly one."""
        found = set()
        for name in set(names):
            with suppress(ValueError):
                found.add(self.find(name))
        return found

    def is_summary(self, name: str) -> bool:
        """Whether this starts a row of totals, and names no image."""
        return bool(SUMMARY_ROW.fullmatch(plain(name))) and not self.find_all([name])


class _Index:
    """Files by their path below the root, and by every tail of their whole path."""

    def __init__(self) -> None:
        self.by_path: dict[tuple[str, ...], list[File]] = defaultdict(list)
        self.by_tail: dict[tuple[str, ...], list[File]] = defaultdict(list)

    def add(self, file: File, steps: tuple[str, ...], depth: int) -> None:
        self.by_path[steps[-depth:]].append(file)
        for start in range(len(steps)):
            self.by_tail[steps[start:]].append(file)

    def get(self, steps: tuple[str, ...], is_full_path: bool) -> list[File]:
        if matches := self.by_path.get(steps) or self.by_tail.get(steps):
            return matches
        if is_full_path:  # on another machine, where the root had another name
            for start in range(1, len(steps)):
                if matches := self.by_path.get(steps[start:]):
                    in_named_root = self.by_tail.get(steps[start - 1 :], [])  # there may be several roots
                    return [file for file in matches if file in in_named_root] or matches
        return []


def file_column(table: Table, finder: ImageFinder) -> int:
    """Of the columns whose heading fits, the first that names the most images."""
    candidates = columns.file_columns(table.headings)
    if len(candidates) == 1:
        return candidates[0]
    found = {column: finder.find_all(table.column(column)) for column in candidates}
    best = max(candidates, key=lambda column: len(found[column]))
    is_plainly_headed = columns.columns_headed(table.headings, ("file",)) == [best]
    for column in candidates:
        if len(found[column]) == len(found[best]) and found[column] != found[best] and not is_plainly_headed:
            names = f"{table.headings[best]} and {table.headings[column]}"
            raise ValueError(f'it has the columns {names}. Call one, and only one, "file".')
    return best
