"""What this machine can train on, and at which precision."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import joblib
import psutil
import torch

from cervix_utils.engine.cards import find_cards
from cervix_utils.errors import CervixError

VOLTA, AMPERE = 7, 8  # the compute capabilities that brought units for float16 and for bfloat16
GIB = 2**30
HOST_MEMORY_PER_WORKER = 3 * GIB
CARD_MEMORY_PER_WORKER = 9 * GIB  # so a 16 GB card has one worker, and room for the largest model
MOST_WORKERS_PER_CARD = 6  # small models leave a card idle between kernel launches, so several share it


def accelerators() -> list[str]:
    """The GPUs to train on: those that this PyTorch can use, or what CERVIX_DEVICE chooses.

    Returns
    -------
    list of str
        Such as ["cuda:0", "cuda:1"] or ["mps"]. It is empty if training is to run on the CPU.

    Raises
    ------
    CervixError
        If CERVIX_DEVICE names a device that cannot be used, with the reason.
    """
    wanted = chosen_device()
    if wanted == "cpu":
        return []
    cards, problems = find_cards()
    usable = cards or (["mps"] if torch.backends.mps.is_available() else [])
    if wanted == "auto":
        return usable
    if matching := [device for device in usable if wanted in (device, device.partition(":")[0])]:
        return matching
    refusal = f"The device {wanted} cannot be used. This machine offers {', '.join([*usable, 'cpu'])}."
    raise CervixError(" ".join([refusal, *problems]) if wanted.startswith("cuda") else refusal)


def chosen_device() -> str:
    """What --device or CERVIX_DEVICE asks for, or "auto"."""
    wanted = os.environ.get("CERVIX_DEVICE", "").strip().lower() or "auto"
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", wanted):
        raise CervixError(
            f"The device (--device or CERVIX_DEVICE) is cpu, cuda, cuda:N or mps, not {wanted!r}."
        )
    return wanted


@contextmanager
def on_device(device: str | None) -> Iterator[None]:
    """Within the block, this process and the workers that it starts compute on `device`, if one is named."""
    before = os.environ.get("CERVIX_DEVICE", "")
    os.environ["CERVIX_DEVICE"] = device or before
    try:
        yield
    finally:
        if before:
            os.environ["CERVIX_DEVICE"] = before
        else:
            del os.environ["CERVIX_DEVICE"]


def default_device() -> str:
    """The first of the accelerators, or the CPU."""
    return [*accelerators(), "cpu"][0]


def gpu_problems() -> list[str]:
    """What keeps PyTorch from NVIDIA cards, and what to install. Empty if the user has chosen a device."""
    return find_cards().problems if chosen_device() == "auto" else []


def worker_devices(workers: int | None = None) -> list[str]:
    """A device for each worker. By default as many as the cores, the memory and the cards allow."""
    devices = accelerators() or ["cpu"]
    if workers is None:
        workers = max(_workers_that_fit(devices), len(devices))
    return [devices[index % len(devices)] for index in range(workers)]


def _workers_that_fit(devices: list[str]) -> int:
    if devices == ["mps"]:
        return 1
    on_host = min(joblib.cpu_count(), psutil.virtual_memory().total // HOST_MEMORY_PER_WORKER)
    if devices == ["cpu"]:
        return on_host
    smallest = min(torch.cuda.get_device_properties(device).total_memory for device in devices)
    per_card = min(smallest // CARD_MEMORY_PER_WORKER, MOST_WORKERS_PER_CARD)
    return min(on_host, per_card * len(devices))


@cache
def precision(device: torch.device) -> torch.dtype:
    """16 bits where the hardware has units for them, unless CERVIX_PRECISION is float32."""
    wanted = os.environ.get("CERVIX_PRECISION") or "auto"
    if wanted not in ("auto", "float32"):
        raise CervixError(f"CERVIX_PRECISION is auto or float32, not {wanted!r}.")
    if wanted == "float32":
        return torch.float32
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        if major >= AMPERE:
            return torch.bfloat16
        if major >= VOLTA:
            return torch.float16
    if device.type == "cpu" and "avx512_bf16" in cpu_info():
        return torch.bfloat16
    return torch.float32


def device_name(device: str) -> str:
    """The device as its maker calls it, for the record of a run."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    if device == "mps":
        return "Apple GPU"
    model = re.search(r"model name\s*: (.+)", cpu_info())
    return f"{model[1] if model else platform.machine()} CPU"


def cpu_info() -> str:
    """Linux's description of the processor, and nothing on other systems."""
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""
