"""Turn jobs into stored entries, computing only what the store lacks."""

import subprocess
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache, partial

from cervix_utils.engine.differences import nearest_difference
from cervix_utils.engine.dispatch import Dispatch
from cervix_utils.engine.entries import Entry, hardware_of
from cervix_utils.engine.executors import Executor, LocalWorkers
from cervix_utils.engine.jobs import Job
from cervix_utils.engine.store import Store
from cervix_utils.engine.worker import Finished, Probe
from cervix_utils.errors import CervixError, Stopped, name_some
from cervix_utils.files import PROJECT

STOPPED = "Stopped. Finished runs are stored, so running this again goes on from there."


class Retrained(CervixError):
    """A job was computed again for its lost files, and its new results differ from those handed out."""


class Engine:
    """Serves jobs from a store, and has workers compute those that are missing.

    Parameters
    ----------
    store : Store
    workers : int, optional
        Worker processes on this machine. By default, as many as its cores, memory and GPUs allow.
    scheduler : str, optional
        The address of a Dask cluster to use instead.
    """

    def __init__(self, store: Store, workers: int | None = None, scheduler: str | None = None) -> None:
        self.store = store
        self.workers = workers
        self.scheduler = scheduler
        self.computed = 0
        self.served: dict[str, Entry] = {}  # by job name: what was handed out, and the runs behind it
        self._executor: Executor | None = None

    def complete(self, jobs: Sequence[Job]) -> list[Entry]:
        """An entry for each job. Equal jobs run once, and shorter runs are read off the longest."""
        entries = self._find_all(jobs)
        missing = _missing(jobs, entries)
        if missing and self.store.read_only:
            settings = name_some(nearest_difference(missing[0], self.store), most=4)
            raise CervixError(
                f"The published results do not hold {missing[0]}. What is new: {settings or 'its cells'}. "
                'To compute it, choose a profile that trains, such as "quick".'
            )
        if missing:
            self._compute(missing, need_kept=False)
            # A run that was trained again for its lost files outdates what was built on the old training.
            entries = self._find_all(jobs)
            if outdated := _missing(jobs, entries):
                self._compute(outdated, need_kept=False)
                entries = self._find_all(jobs)
        return [self._serve(job, entry) for job, entry in zip(jobs, entries, strict=True)]

    def ensure_kept(self, jobs: Sequence[Job]) -> None:
        """Compute again the jobs whose weights, features or maps are not on this machine."""
        distinct = {(job.name, job.keeps): job for job in jobs}.values()
        self._compute([job for job in distinct if not self._is_done(job, need_kept=True)], need_kept=True)

    def hardware(self) -> str:
        """The device on which a worker computes, and its precision."""
        (finished,) = self.executor.submit([(Probe(), {})]).result()
        return hardware_of(finished.entry.provenance)

    @property
    def executor(self) -> Executor:
        """The workers. They start when they are first needed."""
        if self._executor is None:
            self._executor = open_executor(self.workers, self.scheduler)
        return self._executor

    def close(self) -> None:
        """Stop the workers."""
        if self._executor:
            self._executor.close()
            self._executor = None

    def _find_all(self, jobs: Sequence[Job]) -> list[Entry | None]:
        return [self.store.find(job) for job in jobs]

    def _serve(self, job: Job, entry: Entry | None) -> Entry:
        if entry is None:
            raise CervixError(f"The result of {job} vanished from {self.store.folder}. Run this again.")
        self._check_unchanged(job)
        self.served[job.name] = entry
        if job.parent and job.parent.name not in self.served and (parent := self.store.find(job.parent)):
            self.served[job.parent.name] = parent
        return entry

    def _check_unchanged(self, job: Job) -> None:
        """Two trainings of one run must never be mixed, such as one's mask with the other's features."""
        if job.parent:
            self._check_unchanged(job.parent)
        before = self.served.get(job.name)
        now = before and self.store.find(job)
        if before and now and not now.continues(before):
            raise Retrained(
                f"The files that {job} had kept were not on this machine. It was computed again and came "
                "out differently, so the results above are outdated. Run everything again from the top; "
                "all finished runs are stored."
            )

    def _is_done(self, job: Job, need_kept: bool) -> bool:
        if need_kept and not all(self.store.kept(job, what) for what in job.keeps):
            return False
        return self.store.find(job) is not None

    def _compute(self, jobs: list[Job], need_kept: bool) -> None:
        if not jobs:
            return
        self.ensure_kept([job.parent for job in jobs if job.parent])
        try:
            dispatch = Dispatch(jobs, self.store, self.executor, partial(self._is_done, need_kept=need_kept))
            with closing(dispatch.results()) as results:
                for job, finished in results:
                    self._save(job, finished)
        except KeyboardInterrupt:
            self.close()
            raise Stopped(STOPPED) from None
        except BaseException:
            self.close()
            raise
        for job in jobs:
            self._check_unchanged(job)

    def _save(self, job: Job, finished: Finished) -> None:
        entry = finished.entry
        if entry.name != job.name:
            raise CervixError("A worker runs another release of cervix_utils. Install this one on all.")
        entry.provenance["commit"] = _commit()
        if job.parent and (parent := self.store.find(job.parent)):
            entry.provenance["built_on"] = parent.fingerprint
        stored = self.store.find(job)
        if stored and stored.fingerprint == entry.fingerprint:
            entry = stored  # the job was repeated for its files, and came out the same
        for what, arrays in finished.kept.items():
            self.store.keep(entry, job, what, arrays)
        if entry is not stored:
            self.store.write(entry)
        self.store.checkpoint(job).unlink(missing_ok=True)
        self.computed += 1


def _missing(jobs: Sequence[Job], entries: list[Entry | None]) -> list[Job]:
    """The jobs that have no entry. Of those with one key, only the longest."""
    unserved = [job for job, entry in zip(jobs, entries, strict=True) if entry is None]
    longest: dict[str, Job] = {}
    for job in sorted(unserved, key=lambda job: -job.length):
        longest.setdefault(job.key, job)
    return list(longest.values())


@cache
def _commit() -> str:
    command = ["git", f"--git-dir={PROJECT / '.git'}", "describe", "--always", "--dirty", "--abbrev=12"]
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(command, cwd=PROJECT, text=True, stderr=subprocess.DEVNULL).strip()
    return "unknown"


def open_executor(workers: int | None, scheduler: str | None) -> Executor:
    """The workers of a Dask scheduler if its address is given, and else workers on this machine."""
    if not scheduler:
        return LocalWorkers(workers)
    try:
        from cervix_utils.engine.cluster import Cluster
    except ImportError as error:
        raise CervixError("--scheduler needs Dask: pip install '.[cluster]' in the project.") from error
    return Cluster(scheduler)
