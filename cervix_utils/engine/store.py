"""The store: a folder with one entry for each finished job. docs/store.md gives the format."""

import os
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

from filelock import BaseFileLock

from cervix_utils.engine.entries import Arrays, Entry, check_arrays, read_entry, write_arrays, write_entry
from cervix_utils.engine.format1 import former_key
from cervix_utils.engine.jobs import Job
from cervix_utils.errors import CervixError
from cervix_utils.files import atomic, read_json, write_json
from cervix_utils.locks import lock_on

FORMAT = 2


class Store:
    """Finds the entry that serves a job, and saves new ones.

    Parameters
    ----------
    folder : Path
        It is made if it does not exist, unless the store is `read_only`.
    pinned : collection of str
        Names of entries that are served before any others, as a published notebook's are.
    """

    def __init__(self, folder: Path, read_only: bool = False, pinned: Collection[str] = ()) -> None:
        self.folder = folder
        self.read_only = read_only
        self.pinned = frozenset(pinned)
        if self._stored_format() != FORMAT and not read_only:
            write_json(folder / "store.json", {"format": FORMAT})

    def _stored_format(self) -> int | None:
        marker = self.folder / "store.json"
        if not marker.is_file():
            if self.read_only:
                raise CervixError(f"{self.folder} is not a result store: it has no store.json.")
            return None
        try:
            version = read_json(marker)["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise CervixError(f'{marker} is damaged. It should hold {{"format": {FORMAT}}}.') from error
        if version not in range(1, FORMAT + 1):
            raise CervixError(
                f"{self.folder} has format {version}; this release reads up to {FORMAT}. Upgrade it."
            )
        return version

    # ---- entries

    def path(self, name: str) -> Path:
        return self.folder / "entries" / f"{name}.parquet"

    def names(self, key: str = "") -> list[str]:
        """The names of all entries, or of those with one key or kind."""
        folder = self.folder / "entries"
        files = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208  # several times as fast as glob
        start = f"{key}-" if key else ""
        matches = [file for file in files if file.startswith(start) and file.endswith(".parquet")]
        return sorted(file.removesuffix(".parquet") for file in matches if not file.startswith("."))

    def read(self, name: str) -> Entry | None:
        """The entry, or None if it is absent or damaged."""
        try:
            return self._checked(self.path(name), read_entry)
        except _Unusable:
            return None

    def write(self, entry: Entry) -> None:
        """Save an entry. One that it replaces moves to the folder `superseded`."""
        if old := self.read(entry.name):
            _copy(self.path(old.name), self.folder / "superseded" / old.fingerprint / f"{old.name}.parquet")
        write_entry(self.path(entry.name), entry)

    def find(self, job: Job) -> Entry | None:
        """The shortest whole entry that serves the job."""
        for name in self._candidates(job):
            entry = self.read(name)
            if entry and self._serves(entry, job):
                return entry
        return None

    def _candidates(self, job: Job) -> list[str]:
        """Pinned entries come first, then short ones before long ones, and format 2 before format 1."""
        ranked = []
        for is_former, key in enumerate([job.key, former_key(job)]):
            for name in self.names(key) if key else []:
                length = name.rpartition("-")[2]
                if length.isdigit() and int(length) >= job.length:
                    ranked.append((name not in self.pinned, int(length), is_former, name))
        return [name for *_, name in sorted(ranked)]

    def _serves(self, entry: Entry, job: Job) -> bool:
        """A job that builds on a run is served only by an entry that was built on that very training."""
        if entry.has_format_1 and not job.agrees_with(entry.table, entry.provenance):
            return False
        if job.parent is None or entry.name in self.pinned:
            return True
        parent = self.find(job.parent)
        if parent is None:
            return False
        if entry.has_format_1:  # which held one training of a run, and did not name it
            return parent.has_format_1
        return entry.provenance["built_on"] == parent.fingerprint

    # ---- local files

    def kept(self, job: Job, what: str) -> Path | None:
        """The file of weights or features that belongs to the job's entry, if it is here and whole."""
        entry = self.find(job)
        if entry is None:
            return None
        path = self._kept_path(entry, job, what)
        try:
            belongs_to = self._checked(path, check_arrays)
        except _Unusable:
            return None
        return path if belongs_to in (entry.fingerprint, None) else None  # format 1 did not mark its files

    def keep(self, entry: Entry, job: Job, what: str, arrays: Arrays) -> None:
        write_arrays(self._kept_path(entry, job, what), arrays, entry)

    def _kept_path(self, entry: Entry, job: Job, what: str) -> Path:
        return self.folder / "local" / f"{entry.key}-{job.length}.{what}.safetensors"

    def checkpoint(self, job: Job) -> Path:
        """Where a long job saves its state until it has finished."""
        return self.folder / "local" / f"{job.name}.checkpoint"

    def lock(self, job: Job) -> BaseFileLock:
        """Held by the command that is computing the job."""
        (self.folder / "local").mkdir(exist_ok=True)
        return lock_on(self.folder / "local" / f"{job.key}.lock", wait=False)

    # ---- other stores

    def merge(self, source: "Store") -> Counter[str]:
        """Add another store's entries and kept files, and count the entries. What is already here stays."""
        counts: Counter[str] = Counter()
        for name in source.names():
            if self.read(name):
                counts["already here"] += 1
            elif source.read(name):
                _copy(source.path(name), self.path(name))
                counts["added"] += 1
            else:
                counts["damaged"] += 1
        for path in (source.folder / "local").glob("[!.]*.safetensors"):
            target = self.folder / "local" / path.name
            if not target.exists() and self._has_same_entry(source, path.name.partition(".")[0]):
                _copy(path, target)
        return counts

    def _has_same_entry(self, source: "Store", name: str) -> bool:
        ours, theirs = self.read(name), source.read(name)
        return ours is not None and theirs is not None and ours.fingerprint == theirs.fingerprint

    # ---- damage

    def _checked[Content](self, path: Path, read: Callable[[Path], Content]) -> Content:
        """Read a file. A damaged one is named and, where the store may be written, set aside."""
        try:
            return read(path)
        except FileNotFoundError:
            raise _Unusable from None
        except PermissionError:
            raise
        except Exception as error:  # damage can surface as any error of the file's reader
            outcome = "left out" if self.read_only else "set aside, and will be computed again"
            print(f"Damaged: {path} ({error}). It is {outcome}.", file=sys.stderr)
            if not self.read_only and path.exists():
                path.replace(path.with_suffix(".damaged"))
            raise _Unusable from error


class _Unusable(Exception):
    """A file is absent or damaged."""


def _copy(source: Path, target: Path) -> None:
    with atomic(target) as draft:
        shutil.copyfile(source, draft)
