"""The files under a path, whether they lie in folders or in zip and 7z archives."""

import itertools
import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

MAX_FILE_BYTES = 100_000_000
MAX_ARCHIVE_BYTES = 4_000_000_000  # of the cells read from one archive; nothing is unpacked to disk
ARCHIVES = {".zip", ".7z"}


@dataclass(frozen=True)
class File:
    path: Path
    member: str  # its name inside the archive at `path`, if it is in one
    size: int
    changed: int

    @property
    def parts(self) -> list[str]:
        """Its folders and name. An archive counts as a folder."""
        if not self.member:
            return list(self.path.parts)
        return [*self.path.with_suffix("").parts, *self.member.replace("\\", "/").split("/")]

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)


def list_files(root: Path) -> tuple[list[File], dict[str, str]]:
    """Every file at any depth, and the archives or files that would not open, with the cause."""
    files, broken = [], {}
    for path in _walk(root) if root.is_dir() else [root]:
        try:
            stat = path.stat()
            is_archive = path.suffix.lower() in ARCHIVES and not path.name.startswith(".")
            members = _members(path) if is_archive else [("", stat.st_size)]
            files += [File(path, member, size, stat.st_mtime_ns) for member, size in members]
        except Exception as error:  # the archive libraries share no base class for a damaged file
            broken[str(path)] = str(error)
    return files, broken


def read_files(files: Iterable[File]) -> Iterator[tuple[File, bytes | Exception]]:
    """Each file's content, or what went wrong with it. An archive is opened once."""
    for path, same_path in itertools.groupby(files, key=lambda file: file.path):
        group = list(same_path)
        contents: dict[str, bytes | Exception]
        try:
            contents = _read(path, [file for file in group if file.size <= MAX_FILE_BYTES])
        except Exception as error:
            contents = dict.fromkeys((file.member for file in group), error)
        for file in group:
            yield file, contents.pop(file.member, ValueError(f"past the limit of {MAX_FILE_BYTES:,} bytes"))


def _walk(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real in seen:  # a link back up the tree
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names))


def _members(path: Path) -> list[tuple[str, int]]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            return [(info.filename, info.file_size) for info in zipped.infolist() if not info.is_dir()]
    import py7zr

    with py7zr.SevenZipFile(path) as packed:
        return [(info.filename, info.uncompressed) for info in packed.list() if not info.is_directory]


def _read(path: Path, files: list[File]) -> dict[str, bytes | Exception]:
    members = [file.member for file in files]
    if not any(members):
        return {member: path.read_bytes() for member in members}
    if sum(file.size for file in files) > MAX_ARCHIVE_BYTES:
        raise ValueError(f"its archive's cells are past the limit of {MAX_ARCHIVE_BYTES:,} bytes")
    contents: dict[str, bytes | Exception] = {}
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for member in members:
                try:
                    contents[member] = zipped.read(member)
                except Exception as error:
                    contents[member] = error
        return contents
    import py7zr

    memory = py7zr.io.BytesIOFactory(MAX_FILE_BYTES)
    with py7zr.SevenZipFile(path) as packed:
        packed.extract(targets=members, factory=memory)
    for member in members:
        stream = memory.get(member)
        stream.seek(0)
        contents[member] = stream.read()
    return contents
