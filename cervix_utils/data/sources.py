"""The files under a path, whether they lie in folders or in zip and 7z archives."""

import errno
import itertools
import os
import stat
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from cervix_utils.errors import CervixError

MAX_FILE_BYTES = 500_000_000  # the largest field, in 16-bit colour and not compressed
MAX_ARCHIVE_BYTES = 4_000_000_000  # of the cells read from one archive; nothing is unpacked to disk
ARCHIVES = {".zip", ".7z"}
READ_ALREADY = "a second link to a folder"
# What operating systems and network disks leave among a user's files, in lower case.
LITTER_FILES = {"thumbs.db", "desktop.ini"}
LITTER_FOLDERS = {"__macosx", "@eadir", "@__thumb", "@recycle", "#recycle", "#snapshot", "$recycle.bin"}
LITTER_FOLDERS |= {"system volume information", "lost+found", "__pycache__"}


@dataclass(frozen=True)
class File:
    """A file on disk, or a member of an archive.

    Parameters
    ----------
    path : Path
        The file, or the archive that holds it.
    member : str
        Its name inside the archive, if it is in one.
    size, changed : int
        Its length in bytes, and when `path` last changed, in nanoseconds.
    problem : str
        Why this file, archive or folder would not open.
    folders : tuple of str
        The folders between the path that was searched and the file. An archive counts as a folder.
    """

    path: Path
    member: str = ""
    size: int = 0
    changed: int = 0
    problem: str = ""
    folders: tuple[str, ...] = field(default=(), compare=False)

    @property
    def parts(self) -> list[str]:
        """All its folders, from the top of the disk, and its name."""
        path = self.path.absolute()
        if not self.member:
            return list(path.parts)
        return [*path.with_suffix("").parts, *self.member.replace("\\", "/").split("/")]

    @property
    def name(self) -> str:
        return self.member.replace("\\", "/").rpartition("/")[2] or self.path.name

    @property
    def stem(self) -> str:
        """Its name without the ending."""
        name = self.name
        return name.rpartition(".")[0] or name

    @property
    def ending(self) -> str:
        """Such as ".png": in lower case, and empty if there is none."""
        return self.name.removeprefix(self.stem).lower()

    @property
    def is_litter(self) -> bool:
        """Whether it is hidden, lies in a hidden folder, or was left by an operating system."""
        return self.name.startswith(".") or self.name.lower() in LITTER_FILES or _is_hidden(self.folders)

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)


def each_file(root: Path) -> Iterator[File]:
    """Every file at any depth, litter too. What will not open is given as a `File` with a `problem`."""
    if not root.is_dir():
        yield from _files_at(root, (), is_root=True)
        return
    errors: list[OSError] = []
    seen = set()
    for where, subfolders, names in os.walk(root, onerror=errors.append, followlinks=True):
        folder = Path(where)
        folders = folder.relative_to(root).parts
        if _is_hidden(folders):  # its files are only counted, so its links are not followed
            if folder.is_symlink():
                subfolders.clear()
                continue
        elif folder.resolve() in seen:
            subfolders.clear()
            yield File(folder, problem=READ_ALREADY, folders=folders[:-1])
            continue
        else:
            seen.add(folder.resolve())
        subfolders.sort()
        for name in sorted(names):
            yield from _files_at(folder / name, folders)
    for error in errors:
        folder = Path(error.filename)
        yield File(folder, problem=_cause(error), folders=folder.relative_to(root).parts)


def read_files(files: Iterable[File]) -> Iterator[tuple[File, bytes | Exception]]:
    """Each file's content, or what went wrong with it. Neighbours in an archive share one opening of it."""
    for path, same_path in itertools.groupby(files, key=lambda file: file.path):
        neighbours = list(same_path)
        with ExitStack() as cleanup:
            try:
                read = _open(path, neighbours, cleanup)
            except Exception as error:  # the archive libraries share no base class for a damaged file
                failure = ValueError(_archive_cause(error))
                yield from ((file, failure) for file in neighbours)
                continue
            for file in neighbours:
                yield file, _content(file, read)


def _is_hidden(folders: tuple[str, ...]) -> bool:
    return any(name.startswith(".") or name.lower() in LITTER_FOLDERS for name in folders)


def _files_at(path: Path, folders: tuple[str, ...], is_root: bool = False) -> list[File]:
    """The file at `path` or, if it is an archive, its members."""
    try:
        status = path.stat()
    except OSError as error:
        return [File(path, problem=_cause(error), folders=folders)]
    if not stat.S_ISREG(status.st_mode):
        return [File(path, problem="not an ordinary file", folders=folders)]
    file = File(path, "", status.st_size, status.st_mtime_ns, folders=folders)
    if file.ending not in ARCHIVES or file.is_litter:
        return [file]

    if not is_root:
        folders = (*folders, path.stem)
    try:
        members = _members(path)
    except Exception as error:
        return [File(path, problem=_archive_cause(error), folders=folders)]
    files = []
    for member, size in members:
        inside = [name for name in member.replace("\\", "/").split("/")[:-1] if name not in ("", ".", "..")]
        files.append(File(path, member, size, file.changed, folders=(*folders, *inside)))
    return files


def _members(path: Path) -> list[tuple[str, int]]:
    """The name and size of each file in an archive."""
    if path.suffix.lower() == ".zip":
        with _open_zip(path) as archive:
            return [(info.filename, info.file_size) for info in archive.infolist() if not info.is_dir()]
    import py7zr

    with py7zr.SevenZipFile(path) as packed:
        return [(info.filename, info.uncompressed) for info in packed.list() if not info.is_directory]


def _open_zip(path: Path) -> zipfile.ZipFile:
    """A Mac writes names in UTF-8 without saying so, where the zip format's default is code page 437."""
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def _open(path: Path, files: list[File], cleanup: ExitStack) -> Callable[[File], bytes]:
    """A reader of the files at `path`. It gives no more of a member than the size that was listed."""
    members = [file for file in files if file.member and file.size <= MAX_FILE_BYTES]
    if not members:
        return lambda _: path.read_bytes()
    if sum(file.size for file in members) > MAX_ARCHIVE_BYTES:
        raise CervixError(f"its archive's cells are past the limit of {MAX_ARCHIVE_BYTES:,} bytes")
    if path.suffix.lower() == ".zip":
        archive = cleanup.enter_context(_open_zip(path))

        def from_zip(file: File) -> bytes:
            with archive.open(file.member) as stream:
                return stream.read(file.size)

        return from_zip
    import py7zr

    memory = py7zr.io.BytesIOFactory(MAX_FILE_BYTES)
    with py7zr.SevenZipFile(path) as packed:  # its members are compressed together, so they come together
        packed.extract(targets=[file.member for file in members], factory=memory)

    def from_memory(file: File) -> bytes:
        stream = memory.get(file.member)
        stream.seek(0)
        return stream.read()

    return from_memory


def _content(file: File, read: Callable[[File], bytes]) -> bytes | Exception:
    if file.problem:
        return ValueError(file.problem)
    if file.size > MAX_FILE_BYTES:
        return ValueError(f"past the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        return read(file)
    except Exception as error:
        return ValueError(_archive_cause(error) if file.member else _cause(error))


def _cause(error: Exception) -> str:
    """What went wrong, in words. Whoever shows them names the file."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _archive_cause(error: Exception) -> str:
    """Why an archive will not open. Unless the disk, a limit or a password is to blame, it is damaged."""
    cause = _cause(error)
    is_from_disk = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
    if is_from_disk or isinstance(error, CervixError | NotImplementedError | MemoryError):
        return cause
    if "password" in cause.lower():
        return "the archive needs a password: unpack it first"
    return f"the archive is damaged or incomplete: {cause}"
