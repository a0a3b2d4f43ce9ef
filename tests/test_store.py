import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import TOY, cervix
from hypothesis import given
from hypothesis import strategies as st

from cervix_utils.data.splits import Split
from cervix_utils.engine.entries import Entry, read_entry
from cervix_utils.engine.format1 import former_description
from cervix_utils.engine.scheduler import Retrained
from cervix_utils.engine.store import Store
from cervix_utils.errors import CervixError
from cervix_utils.experiments.selection import Classify, Rank
from cervix_utils.files import atomic, read_json, results_folder
from cervix_utils.reporting.records import published_index
from cervix_utils.training.runs import Run

TABLE = pd.DataFrame({"name": ["é", "NA"], "logit": np.array([np.nan, 1.5], np.float16), "cell": [3, 4]})
ENTRY = Entry("test", {"a": 1}, 2, TABLE, {"note": [1.5]}, {"device": "none"})


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_damage_never_gives_another_result(tmp_path_factory, place, truncate):
    store = Store(tmp_path_factory.mktemp("damage"))
    store.write(ENTRY)
    assert store.read(ENTRY.name).table.equals(TABLE)
    content = bytearray(store.path(ENTRY.name).read_bytes())
    index = int(place * len(content))
    content[index] ^= 0x10
    store.path(ENTRY.name).write_bytes(content[:index] if truncate else content)
    found = store.read(ENTRY.name)
    assert found is None or (found.table.equals(TABLE) and found.notes == ENTRY.notes)


def test_damaged_files_are_named_and_computed_again(cells, engine, capsys):
    job = Rank(Run(cells, 2, Split("holdout"), 0, TOY))
    (before,) = engine.complete([job])
    paths = engine.store.path(job.name), engine.store.kept(job.parent, "features")
    for path in paths:
        path.write_bytes(path.read_bytes()[:-9])
    (after,) = engine.complete([job])
    said = capsys.readouterr().err
    assert all(f"Damaged: {path}" in said for path in paths)
    assert after.table.equals(before.table) and engine.computed == 4


def as_from_other_hardware(store, run, rank, former):
    """Replace a run and its ranking by those of another training, whose features are lost."""
    trained, ranked = store.find(run), store.find(rank)
    shutil.rmtree(store.folder / "entries")
    shutil.rmtree(store.folder / "local")
    trained = replace(trained, table=trained.table.assign(logit_0=trained.table["logit_0"] + 1))
    ranked = replace(ranked, table=ranked.table + 1, provenance={"share": 1, "built_on": trained.fingerprint})
    if former:
        trained = replace(trained, description=former_description(run), provenance={})
        ranked = replace(ranked, description=former_description(rank), provenance={})
    store.write(trained)
    store.write(ranked)
    return trained, ranked


@pytest.mark.parametrize("former", [True, False], ids=["format 1", "format 2"])
def test_two_trainings_of_a_run_never_meet(cells, engine, former):
    run = Run(cells, 2, Split("holdout"), 0, TOY)
    rank, svm = Rank(run), Classify(run, [0, 1])
    here = engine.complete([rank, run])
    old_run, old_rank = as_from_other_hardware(engine.store, run, rank, former)

    engine.served.clear()
    assert engine.complete([rank])[0].table.equals(old_rank.table)
    for _ in range(2):  # the old ranking is in the caller's hand, so trying again must not help
        with pytest.raises(Retrained, match="again from the top"):
            engine.complete([svm])

    engine.served.clear()
    *now, _ = engine.complete([rank, run, svm])
    assert [entry.fingerprint for entry in now] == [entry.fingerprint for entry in here]
    saved = {read_entry(path).fingerprint for path in engine.store.folder.rglob("*.parquet")}
    assert {old_run.fingerprint, old_rank.fingerprint} <= saved
    if former:
        pinned = Store(engine.store.folder, read_only=True, pinned=[old_run.name, old_rank.name])
        assert pinned.find(run).table.equals(old_run.table) and pinned.find(rank).table.equals(old_rank.table)


def test_a_merge_brings_nothing_that_was_built_on_another_training(cells, engine, tmp_path):
    run = Run(cells, 2, Split("holdout"), 0, TOY, keep={"features"})
    engine.complete([Rank(run), Classify(run, [0])])
    source = Store(shutil.copytree(engine.store.folder, tmp_path / "source"))
    as_from_other_hardware(engine.store, run, Rank(run), former=False)
    engine.store.merge(source)
    assert engine.store.kept(run, "features") is None and engine.store.find(Classify(run, [0])) is None


def test_a_store_of_format_1_is_marked_as_format_2_only_when_it_may_be_written(tmp_path):
    (tmp_path / "store.json").write_text('{"format": 1}')
    for read_only, expected in ((True, 1), (False, 2)):
        Store(tmp_path, read_only)
        assert read_json(tmp_path / "store.json") == {"format": expected}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "a") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "store.json").write_text('{"format": 3}')
    with pytest.raises(CervixError, match="has format 3"):
        Store(tmp_path)


def test_merging_carries_a_half_done_study(cells, engine, tmp_path):
    runs = [Run(cells, 2, Split("cell", 3), fold, TOY, keep=frozenset({"weights"})) for fold in range(3)]
    engine.complete(runs[:2])
    source, target = shutil.copytree(engine.store.folder, tmp_path / "carried"), tmp_path / "new"
    assert "2 added" in cervix("store", "merge", source, CERVIX_STORE=target).stdout
    assert "0 added, 2 already here" in cervix("store", "merge", source, CERVIX_STORE=target).stdout
    assert "not a result store" in cervix("store", "merge", tmp_path, CERVIX_STORE=target).stderr
    engine.store, engine.computed = Store(target), 0
    engine.ensure_kept(runs)
    assert engine.computed == 1
    assert engine.store.find(replace(runs[0], seed=1)) is None


def test_the_published_results_open_whole(tmp_path):
    store = Store(tmp_path)
    counts = store.merge(Store(results_folder(), read_only=True))
    wanted = {name for record in published_index().values() for name in record["entries"]}
    assert wanted and wanted <= set(store.names()) and not counts["damaged"]
