import os
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from cervix_utils.data.synthetic import generate
from cervix_utils.engine.executors import WORKER_SETTINGS
from cervix_utils.engine.scheduler import Engine
from cervix_utils.engine.store import Store
from cervix_utils.profiles import SMOKE

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

REAL_DATA = os.environ.get("CERVIX_DATA")
TOY = replace(SMOKE.paper_a, epochs=2, batch=16, rate=2e-3)
PAPERS_ITEMS = [f"tables/a_table{n}_*.csv" for n in range(1, 8)] + [
    f"tables/b_table{n}_*.tex" for n in range(1, 11)
]
PAPERS_ITEMS += [f"figures/a_figure{n}_*.png" for n in range(2, 7)] + [
    f"figures/b_figure{n}_*.pdf" for n in range(1, 9)
]


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="let tests/test_cuda.py use the CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """On a toy, threads mostly wait for each other, and most of all on a busy machine."""
    torch.set_num_threads(1)
    with threadpool_limits(1), pytest.MonkeyPatch.context() as patch:
        for name, value in WORKER_SETTINGS.items():  # for the commands that the tests start
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session", autouse=True)
def sealed(tmp_path_factory, pytestconfig):
    """No test reaches the network or the user's folders. The mirror is a port of ours that nothing serves."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in [name for name in os.environ if name.startswith("CERVIX_")]:
            patch.delenv(name)
        patch.setenv("CERVIX_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CERVIX_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("CERVIX_PRECISION", "float32")
        if not pytestconfig.getoption("gpu"):
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("MPLBACKEND", "agg")
        yield


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA:
        pytest.skip("CERVIX_DATA is not set")
    return Path(REAL_DATA).expanduser()


@pytest.fixture(scope="session")
def cells(sealed):
    return generate("herlev", per_class=18)


@pytest.fixture(scope="session")
def workers(sealed, tmp_path_factory):
    engine = Engine(Store(tmp_path_factory.mktemp("store")), workers=2)
    yield engine
    engine.close()


@pytest.fixture
def engine(workers, tmp_path):
    """Running workers with an empty store."""
    workers.store, workers.computed, workers.served = Store(tmp_path / "store"), 0, {}
    return workers


@pytest.fixture(scope="session")
def smoke(sealed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke run")
    ran = cervix("run", "--profile", "smoke", "--out", "out", cwd=folder, CERVIX_STORE="store")
    assert ran.returncode == 0, ran.stderr
    return folder


@pytest.fixture(scope="session")
def rebuilt(sealed, tmp_path_factory):
    """The bare command, when the download fails: its output folder, and what it printed."""
    out = tmp_path_factory.mktemp("rebuilt")
    ran = cervix("run", CERVIX_OUT=out)
    assert ran.returncode == 0, ran.stderr
    return out, ran.stdout


def cervix(*arguments, cwd=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-m", "cervix_utils", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd, check=False)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
