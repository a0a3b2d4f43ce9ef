"""Where jobs run: worker processes on this machine, or a Dask cluster."""

import os
from concurrent.futures import Future
from typing import Any, Protocol

from joblib.externals.loky import ProcessPoolExecutor

from cervix_utils.errors import CervixError
from cervix_utils.training.jobs import Inputs, Job
from cervix_utils.training.worker import Finished, follow_parent, perform

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Executor(Protocol):
    def slots(self) -> int:
        """How many jobs can run at once."""

    def submit(self, job: Job, inputs: Inputs) -> Future[Finished]: ...

    def close(self) -> None:
        """Stop at once, running jobs included."""


class LocalWorkers:
    """One process for each slot, started when first needed and tied to its device."""

    def __init__(self, workers: int | None = None) -> None:
        from cervix_utils.training.devices import worker_devices

        self.devices = worker_devices(workers)
        self.pools: dict[int, Any] = {}
        self.running: dict[int, Future[Finished]] = {}

    def slots(self) -> int:
        return len(self.devices)

    def submit(self, job: Job, inputs: Inputs) -> Future[Finished]:
        self.running = {slot: future for slot, future in self.running.items() if not future.done()}
        slot = next(slot for slot in range(self.slots()) if slot not in self.running)
        if slot not in self.pools:
            self.pools[slot] = ProcessPoolExecutor(
                1, initializer=follow_parent, initargs=(os.getpid(),), env=ONE_THREAD
            )
        self.running[slot] = self.pools[slot].submit(perform, job, inputs, self.devices[slot])
        return self.running[slot]

    def close(self) -> None:
        for pool in self.pools.values():
            pool.shutdown(kill_workers=True)


def open_executor(workers: int | None, scheduler: str | None) -> Executor:
    if not scheduler:
        return LocalWorkers(workers)
    try:
        from cervix_utils.training.cluster import Cluster
    except ImportError as error:
        raise CervixError("--scheduler needs Dask: pip install '.[cluster]' in the project.") from error
    return Cluster(scheduler)
