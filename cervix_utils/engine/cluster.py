"""Jobs on a Dask cluster. Workers need the package, but no data, network or disk in common with us."""

import sys
import uuid
from concurrent.futures import Future
from pathlib import Path
from urllib.parse import urlsplit

from distributed import Client, Worker, WorkerPlugin, get_worker

from cervix_utils.engine import tls
from cervix_utils.engine.executors import Executor
from cervix_utils.engine.jobs import Job
from cervix_utils.engine.worker import Finished, Task, perform
from cervix_utils.errors import CervixError

CONNECT_TIMEOUT_S = 15


class Cluster(Executor):
    """An executor that sends jobs to the Dask scheduler at `address`. Keys come from Dask's own settings."""

    def __init__(self, address: str) -> None:
        tls.dask_setup()
        self.client = _connect(address)
        self.executor = self.client.get_executor(pure=False)
        self.sent: dict[Path, str] = {}  # each file that the workers have, and its name there
        if not self.client.nthreads():
            print(f"The cluster at {address} has no workers yet; waiting for them.", file=sys.stderr)

    def slots(self) -> int:
        """How many workers there are. With none, one job waits for the first."""
        return max(1, len(self.client.nthreads()))

    def submit(self, tasks: list[Task], threads: int = 1) -> Future[list[Finished]]:
        """Start one job. It gets one thread whatever `threads` offers, as other cores there are not ours."""
        ((job, inputs),) = tasks
        names = {role: self._send(path) for role, path in inputs.items()}
        return self.executor.submit(_perform, job, names)

    def _send(self, path: Path) -> str:
        """Give every worker the file, once, and return its name there."""
        if path not in self.sent:
            name = self.sent[path] = f"cervix-{uuid.uuid4().hex}{path.suffix}"
            self.client.register_plugin(_Carried(name, path.read_bytes()), name=name)
        return self.sent[path]

    def close(self) -> None:
        """Cancel our jobs and take back our files. The cluster itself goes on."""
        self.executor.shutdown(wait=False)
        if self.client.status == "running":
            for name in self.sent.values():
                self.client.unregister_worker_plugin(name)
        self.client.close()


def _connect(address: str) -> Client:
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # Dask uses the last two for lack of keys
        if address.startswith("tls://"):
            raise CervixError(
                f"No Dask scheduler at {address} accepts this machine's key. Check that it is running, and "
                "that DASK_CONFIG names the settings that it was started with (see docs/running.md)."
            ) from error
        raise CervixError(f"No Dask scheduler answers at {address}: {error}") from error
    if urlsplit(client.scheduler.address).scheme not in ("tls", "wss", "inproc"):
        print(
            f"The scheduler at {address} does not use TLS, so anyone who can reach it can run code as you. "
            "docs/running.md shows how to start one that does.",
            file=sys.stderr,
        )
    return client


class _Carried(WorkerPlugin):
    """A file on every worker. The scheduler hands plugins to workers that join later, too."""

    def __init__(self, file_name: str, content: bytes) -> None:
        self.file_name, self.content = file_name, content

    def setup(self, worker: Worker) -> None:
        Path(worker.local_directory, self.file_name).write_bytes(self.content)
        self.content = b""

    def teardown(self, worker: Worker) -> None:
        Path(worker.local_directory, self.file_name).unlink(missing_ok=True)


def _perform(job: Job, names: dict[str, str]) -> list[Finished]:
    """Runs on a worker, which finds the job's files in its own folder."""
    folder = Path(get_worker().local_directory)
    inputs = {role: folder / name for role, name in names.items()}
    return perform([(job, inputs)], None)
