"""Sharing, resuming and spreading runs."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import study_script
from conftest import TOY, wait_until
from distributed import LocalCluster

from cervix_utils.data.splits import Split
from cervix_utils.engine import progress, worker
from cervix_utils.engine.dispatch import plan_threads
from cervix_utils.engine.entries import Entry
from cervix_utils.engine.scheduler import Engine
from cervix_utils.engine.store import Store
from cervix_utils.training.results import Result
from cervix_utils.training.runs import Run


@pytest.fixture(scope="module")
def expected(workers, tmp_path_factory):
    """The study's tables from two undisturbed workers."""
    workers.store = Store(tmp_path_factory.mktemp("expected"))
    return {entry.name: entry.table for entry in workers.complete(study_script.runs())}


def start(store, workers=2):
    command = [sys.executable, study_script.__file__, store.folder, str(workers)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    )


def assert_same(store, expected):
    assert store.names() == sorted(expected)
    assert all(store.read(name).table.equals(table) for name, table in expected.items())


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_equal_runs_train_once_and_short_ones_are_read_off_the_longest(cells, engine):
    runs = [Run(cells, 2, Split("cell", 3), 0, replace(TOY, epochs=epochs)) for epochs in (1, 3, 2, 3)]
    assert {entry.length for entry in engine.complete(runs)} == {3}
    engine.complete(runs)
    assert engine.computed == 1


@pytest.mark.parametrize(
    ("minutes", "cores", "threads"),
    [
        ([2], 8, [8]),
        ([2, 2, 2], 8, [2, 2, 2]),
        ([0.5], 8, [1]),
        ([90] * 5, 2, [2, 1, 1, 1, 1]),
        ([90] * 4, 2, [1] * 4),
        ([5] * 5, 2, [1] * 5),
        ([90], 1, [1]),
    ],
)
def test_idle_cores_go_to_lone_and_left_over_long_jobs(minutes, cores, threads):
    jobs = [SimpleNamespace(name=number, core_minutes=each) for number, each in enumerate(minutes)]
    plan = plan_threads(jobs, cores)
    assert [plan.get(job.name, 1) for job in jobs] == threads


def test_a_lone_run_trains_on_both_cores_and_counts_both(cells, engine, monkeypatch):
    monkeypatch.setattr("cervix_utils.engine.dispatch.LONE_MINUTES", 0)
    run = Run(cells, 2, Split("cell", 3), 0, TOY)
    (entry,) = engine.complete([run])
    assert entry.provenance["share"] == 2 and Result(run, entry).seconds == 2 * entry.notes["seconds"][-1]


def test_runs_on_one_card_count_only_their_share_of_its_time():
    entries = [Entry("test", {}, 0, None, {}, {"seconds": seconds}) for seconds in (9, 3, 6)]
    worker._divide_card(entries)
    assert [Result(None, entry).seconds for entry in entries] == pytest.approx([5.5, 1, 2.5])
    assert np.isnan(Result(None, Entry("test", {}, 0, None, {}, {"seconds": 9, "device": "H100"})).seconds)


def test_a_log_gets_few_lines_and_an_estimate_before_the_first_run_ends(cells, capsys, monkeypatch):
    run = Run(cells, 2, Split("cell", 3), 0, TOY)
    with ExitStack() as cleanup:
        shown = progress.Progress([run], cleanup)
        shown.file_for(run).write_text("0.25")
        shown.show()
        assert not capsys.readouterr().err
        monkeypatch.setattr(progress.time, "monotonic", lambda: shown.began + 60)
        shown.show()
        shown.show()
        (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("0 of 1 runs done") and "01:00 spent, 03:00 left" in line


def test_a_worker_ends_with_its_parent_where_getppid_never_changes():
    parent = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    code = "import os, time; from cervix_utils.engine.worker import follow_parent; "
    code += (
        f"os.getppid = lambda: {parent.pid}; follow_parent({parent.pid}); print(flush=True); time.sleep(120)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        assert child.poll() is None
        parent.communicate(b"\n")
        assert child.wait() == 1


@pytest.mark.parametrize("how", ["kill -9", "Ctrl-C"])
def test_a_stopped_study_leaves_no_worker_and_resumes_to_the_same_tables(expected, engine, how):
    study = start(engine.store)
    wait_until(lambda: len(engine.store.names()) >= 2)
    children = psutil.Process(study.pid).children(recursive=True)
    study.kill() if how == "kill -9" else os.killpg(study.pid, signal.SIGINT)
    assert study.wait() != 0 and children
    wait_until(lambda: not any(map(alive, children)))
    stored = len(engine.store.names())
    engine.complete(study_script.runs())
    assert 0 < engine.computed == len(expected) - stored
    assert_same(engine.store, expected)


def test_two_commands_share_a_store_whatever_their_workers(expected, tmp_path):
    store = Store(tmp_path)
    studies = [start(store, workers) for workers in (1, 2)]
    assert sum(int(study.communicate()[0]) for study in studies) == len(expected)
    assert_same(store, expected)


def test_a_cluster_that_loses_a_worker_gives_the_same_tables(expected, tmp_path, monkeypatch):
    store, runs = Store(tmp_path / "store"), study_script.runs()
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": str(tmp_path / "dask"),
    }
    elsewhere = {"CERVIX_CACHE": str(tmp_path / "empty")}  # so the workers have no pixels of their own
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, env=elsewhere, **options) as cluster:
        victim = psutil.Process(cluster.workers[0].pid)

        def kill_midway():
            wait_until(lambda: len(store.names()) >= 3)
            victim.kill()

        threading.Thread(target=kill_midway, daemon=True).start()
        monkeypatch.setenv("CERVIX_CACHE", str(runs[0].cells.pixels_file.parent.parent))
        engine = Engine(store, scheduler=cluster.scheduler_address)
        engine.complete(runs)
        engine.close()
        assert not alive(victim)
    assert_same(store, expected)
