"""What happens inside a worker process, on this machine or on a cluster."""

import ctypes
import os
import platform
import signal
import threading
import time
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

import numpy as np
from threadpoolctl import threadpool_limits

from cervix_utils.errors import CervixError
from cervix_utils.training.jobs import Inputs, Job
from cervix_utils.training.store import Entry

Finished = tuple[Entry, dict[str, dict[str, np.ndarray]]]

_ONE_AT_A_TIME = threading.Lock()  # random generators belong to the process, and Dask workers have threads


def perform(job: Job, inputs: Inputs, device: str | None) -> Finished:
    """Run one job on one thread, so that its result does not depend on how many workers there are."""
    import torch

    from cervix_utils.training.devices import accelerators, device_name, precision

    device = device or [*accelerators(), "cpu"][0]
    torch.set_num_threads(1)
    _reuse_freed_memory()
    with _ONE_AT_A_TIME, threadpool_limits(1):
        if device.startswith("cuda"):
            torch.cuda.set_device(device)
        began = time.perf_counter()
        try:
            output = job.compute(inputs, device)
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, MemoryError) or any(
                s in str(error) for s in ("out of memory", "allocate memory")
            ):
                raise CervixError(f"{job} does not fit the memory of {device}. {WHAT_TO_LOWER}") from None
            raise
        finally:
            torch.cuda.empty_cache()
    provenance = {
        "device": device_name(device),
        "precision": str(precision(torch.device(device))).removeprefix("torch."),
        "seconds": round(time.perf_counter() - began, 3),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": _versions(),
    }
    return Entry(job.kind, job.describe(), job.length, output.table, output.notes, provenance), output.kept


WHAT_TO_LOWER = "Lower --workers first, which changes no result; then the recipe's batch, or its image size."


def follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and exit when it does, even if it was killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@cache
def _reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system, and every step then faults its activations in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**28)


@cache
def _versions() -> dict[str, str]:
    packages = ("cervix-utils", "torch", "torchvision", "timm", "numpy", "scikit-learn", "pillow")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}
