"""The files under a path, whether they lie in folders or in zip and 7z archives."""

import itertools
import os
import stat
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

MAX_FILE_BYTES = 100_000_000
MAX_ARCHIVE_BYTES = 4_000_000_000  # of the cells read from one archive; nothing is unpacked to disk
ARCHIVES = {".zip", ".7z"}


@dataclass(frozen=True)
class File:
    path: Path
    member: str = ""  # its name inside the archive at `path`, if it is in one
    size: int = 0
    changed: int = 0
    problem: str = ""  # why this file, archive or folder would not open

    @property
    def parts(self) -> list[str]:
        """Its folders and name. An archive counts as a folder."""
        if not self.member:
            return list(self.path.parts)
        return [*self.path.with_suffix("").parts, *self.member.replace("\\", "/").split("/")]

    @property
    def ending(self) -> str:
        return PurePosixPath(self.parts[-1]).suffix.lower()

    @property
    def is_litter(self) -> bool:
        *folders, name = self.parts
        return "__MACOSX" in folders or name.startswith(".") or name.lower() in ("thumbs.db", "desktop.ini")

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)


def each_file(root: Path) -> Iterator[File]:
    """Every file at any depth, in the order of their names."""
    closed: list[OSError] = []
    for path in _walk(root, closed) if root.is_dir() else [root]:
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise ValueError("not an ordinary file")
            is_archive = path.suffix.lower() in ARCHIVES and not path.name.startswith(".")
            members = _members(path) if is_archive else [("", status.st_size)]
        except Exception as error:  # the archive libraries share no base class for a damaged file
            yield File(path, problem=str(error))
            continue
        yield from (File(path, member, size, status.st_mtime_ns) for member, size in members)
    yield from (File(Path(error.filename), problem=str(error)) for error in closed)


def read_files(files: Iterable[File]) -> Iterator[tuple[File, bytes | Exception]]:
    """Each file's content, or what went wrong with it. An archive is opened once."""
    for path, same_path in itertools.groupby(files, key=lambda file: file.path):
        group, failure = list(same_path), ""
        with ExitStack() as cleanup:
            try:
                read = _open(path, [file for file in group if file.size <= MAX_FILE_BYTES], cleanup)
            except Exception as error:
                failure = str(error) or type(error).__name__
            for file in group:
                content: bytes | Exception
                try:
                    if file.problem or failure:
                        raise ValueError(file.problem or failure)
                    if file.size > MAX_FILE_BYTES:
                        raise ValueError(f"past the limit of {MAX_FILE_BYTES:,} bytes")
                    content = read(file)
                except Exception as error:
                    content = error
                yield file, content


def _walk(root: Path, closed: list[OSError]) -> Iterator[Path]:
    seen = set()
    for folder, folders, names in os.walk(root, onerror=closed.append, followlinks=True):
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


def _open(path: Path, files: list[File], cleanup: ExitStack) -> Callable[[File], bytes]:
    """A reader of the files at `path`. It gives no more of a member than the size that was listed."""
    if not any(file.member for file in files):
        return lambda _: path.read_bytes()
    if sum(file.size for file in files) > MAX_ARCHIVE_BYTES:
        raise ValueError(f"its archive's cells are past the limit of {MAX_ARCHIVE_BYTES:,} bytes")
    if path.suffix.lower() == ".zip":
        zipped = cleanup.enter_context(zipfile.ZipFile(path))

        def from_zip(file: File) -> bytes:
            with zipped.open(file.member) as stream:
                return stream.read(file.size)

        return from_zip
    import py7zr

    memory = py7zr.io.BytesIOFactory(MAX_FILE_BYTES)
    with py7zr.SevenZipFile(path) as packed:  # its members are compressed together, so they come together
        packed.extract(targets=[file.member for file in files], factory=memory)

    def from_memory(file: File) -> bytes:
        stream = memory.get(file.member)
        stream.seek(0)
        return stream.read()

    return from_memory
