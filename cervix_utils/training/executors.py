"""Where jobs run: worker processes on this machine, or a Dask cluster."""

import os
from concurrent.futures import Future
from typing import Any, Protocol

from joblib.externals.loky import ProcessPoolExecutor

from cervix_utils.errors import CervixError
from cervix_utils.training.jobs import Inputs, Job
from cervix_utils.training.worker import Finished, follow_parent, perform, warm_up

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
        self.pools: dict[int, Any] = {}
        self.running: dict[int, Future[Finished]] = {}
        # Workers look for the devices, so that this process never waits for torch. Two load it side by side.
        try:
            asked = [self._pool(slot).submit(warm_up, workers) for slot in range(min(workers or 2, 2))]
            self.devices: list[str] = asked[0].result()
        except BaseException:
            self.close()
            raise

    def slots(self) -> int:
        return len(self.devices)

    def submit(self, job: Job, inputs: Inputs) -> Future[Finished]:
        self.running = {slot: future for slot, future in self.running.items() if not future.done()}
        slot = next(slot for slot in range(self.slots()) if slot not in self.running)
        self.running[slot] = self._pool(slot).submit(perform, job, inputs, self.devices[slot])
        return self.running[slot]

    def _pool(self, slot: int) -> Any:
        if slot not in self.pools:
            self.pools[slot] = ProcessPoolExecutor(
                1, initializer=follow_parent, initargs=(os.getpid(),), env=ONE_THREAD
            )
        return self.pools[slot]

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
