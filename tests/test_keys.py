"""Whatever changes a result changes its key, and stores of format 1 are still served."""

from dataclasses import fields, replace

import numpy as np
import pytest
from conftest import TOY

from cervix_utils import (
    SVM,
    Classify,
    Cost,
    Explain,
    Rescore,
    Run,
    Search,
    Shift,
    Split,
    Swarm,
    Transfer,
    Window,
)
from cervix_utils.data import windows
from cervix_utils.data.cells import Cells
from cervix_utils.engine.format1 import former_key
from cervix_utils.engine.scheduler import Engine
from cervix_utils.engine.store import Store
from cervix_utils.errors import CervixError
from cervix_utils.experiments import selection, swarm
from cervix_utils.files import results_folder
from cervix_utils.profiles import PAPER, SMOKE
from cervix_utils.reporting.records import published_index
from cervix_utils.training import catalogue

FOLDS = Split("cell", 3)
SVMS = [SVM(C=1), SVM(gamma=0.1), SVM(degree=2), SVM(kernel="rbf")]


def variations(settings):
    """A copy for each field of a dataclass, with another value in that field."""
    others = {
        bool: lambda v: not v,
        int: lambda v: v + 1,
        float: lambda v: v / 2 or 0.5,
        str: lambda _: "only",
    }
    others[tuple] = lambda v: v[::-1]
    values = {item.name: getattr(settings, item.name) for item in fields(settings)}
    return [replace(settings, **{name: others[type(value)](value)}) for name, value in values.items()]


@pytest.fixture(scope="module")
def published():
    store = Store(results_folder(), read_only=True)
    manifest = store.read(published_index()["01_data"]["datasets"]["herlev"]).table
    return store, Cells("herlev", manifest, has_pixels=False)


def test_a_key_covers_all_that_defines_a_run(cells):
    run = Run(cells, 2, FOLDS, 0, TOY)
    changes = {
        "model": catalogue.TOY_CNN,
        "size": 32,
        "batch": 8,
        "rate": 1,
        "weight_decay": 0,
        "smoothing": 0,
    }
    changes |= {"warmup_epochs": 1, "decay": 1, "augment": (), "class_weights": None, "crop": 0.5}
    changes |= {"imagenet_statistics": False, "grey": True}
    changes |= {"standardise": True, "window": Window(20), "drop_path": 0.1, "cosine": True, "views": 2}
    changes |= {"blocks": 1, "merged_loss": 1}
    assert set(changes) == set(vars(TOY)) - {"epochs", "balance"}
    others = [replace(run, recipe=replace(TOY, **{name: value})) for name, value in changes.items()]
    others += [replace(run, fold=1), replace(run, seed=1), replace(run, split=Split("cell", 3, seed=1))]
    cosine = replace(TOY, cosine=True, epochs=3)  # its schedule depends on the epochs
    others += [replace(run, recipe=r) for r in (cosine, replace(TOY, class_weights=None, balance=1))]
    assert len({one.key for one in [run, *others]}) == len(others) + 1
    assert replace(run, recipe=replace(TOY, augment=["flip", "flip"], batch=16.0)).key == run.key


def test_a_key_covers_every_field_of_every_other_job(cells):
    run = Run(cells, 2, Split("holdout"), 0, TOY)
    other_cells = replace(cells, manifest=cells.manifest.assign(checksum="other"))
    changes = {
        Search(run): {"swarm": variations(Swarm()), "svm": SVMS, "repeat": [1], "judge": ["test"]},
        Classify(run, [0, 1]): {"columns": [[0, 2]], "classifier": ["RF", "LR"], "svm": SVMS, "grid": []},
        Classify(run, [0, 1], "tuned SVM"): {"columns": [], "classifier": [], "svm": [], "grid": [SVMS]},
        Explain(run): {
            "method": ["HiResCAM"],
            "deleted": [(0.1,)],
            "blob_width": [0.3],
            "mean_map_size": [8],
            "small_maps": [True],
        },
        Rescore(run, 1): {"views": [2], "magnification": [2], "known": [True]},
        Transfer(run, cells): {"target": [other_cells], "shift": [Shift(blur=1), Shift(outline=9)]},
        Cost("a.b", 32, 1, "a CPU"): {"model": ["c.d"], "size": [64], "batch": [2], "hardware": ["a GPU"]},
    }
    for job, values in changes.items():
        if job.parent:
            values["run"] = [replace(run, seed=1), replace(run, recipe=replace(TOY, epochs=3))]
        assert set(values) == {item.name for item in fields(job)}
        jobs = [job] + [replace(job, **{name: value}) for name in values for value in values[name]]
        assert len({one.key for one in jobs}) == len(jobs)
        if job.parent:  # a cost's hardware is checked against its entry
            assert former_key(job) and former_key(job) not in map(former_key, jobs[1:])
    assert Search(run, Swarm(c1=1), SVM(C=1)).key == Search(run, Swarm(20.0), SVM(C=1.0)).key


def test_a_key_covers_the_constants_that_are_no_fields(cells, monkeypatch):
    def jobs():
        run = Run(cells, 2, Split("holdout"), 0, TOY)
        return [Search(run), Classify(run, [0], "MLP"), replace(run, recipe=SMOKE.ours["colour"])]

    before = {job.key for job in jobs()}
    monkeypatch.setattr(swarm, "CLAMP", 5.0)
    monkeypatch.setitem(selection.OPTIONS, "MLP", {"max_iter": 9})
    monkeypatch.setattr(windows, "MARGIN", 2.0)
    assert not before & {job.key for job in jobs()}
    assert not any(map(former_key, jobs()))


def test_every_setting_of_a_window_has_its_own_key_and_pixels(cells):
    recipe = SMOKE.ours["colour"]
    recipes = [replace(recipe, window=window) for window in [recipe.window, *variations(recipe.window)]]
    runs = [Run(cells, 2, FOLDS, 0, each) for each in recipes]
    assert len({run.key for run in runs}) == len({each.images_file(cells) for each in recipes}) == len(runs)
    assert former_key(runs[0]) not in map(former_key, runs[1:])


def test_a_gpu_run_of_format_1_is_served_until_its_cells_change(published):
    store, herlev = published
    run = Run(herlev, 2, Split("batch", 5), 0, PAPER.paper_a)
    entry = store.find(run)
    assert entry.key == former_key(run) and "H100" in entry.provenance["device"]

    wider_batches = replace(herlev, manifest=herlev.manifest.assign(batch=herlev.groups() // 2))
    regrouped = replace(run, cells=wider_batches)
    assert regrouped.key != run.key and store.find(regrouped) is None


def test_a_search_of_format_1_is_served_only_with_its_own_settings(published):
    store, herlev = published
    run = Run(herlev, 2, Split("holdout"), 0, PAPER.paper_b.backbone)
    columns = np.flatnonzero(store.find(Search(run)).table["kept"])
    assert store.find(Classify(run, columns))
    assert not store.find(Classify(run, columns, svm=SVM(C=1)))
    with pytest.raises(CervixError, match=r"What is new: inertia = 0\.5\."):
        Engine(store).complete([Search(run, Swarm(inertia=0.5))])


def test_a_cost_is_served_only_for_its_own_hardware(published):
    store, _ = published
    entry = store.read(store.names("cost")[0])
    job = Cost(*(entry.description[name] for name in ("model", "size", "batch")), "another CPU, float32")
    assert store.find(job) is None
    assert store.find(replace(job, hardware="{device}, {precision}".format(**entry.provenance)))


def test_a_run_that_is_not_published_is_told_from_the_nearest_one(published):
    store, herlev = published
    run = Run(herlev, 2, Split("cell", 5), 0, replace(PAPER.paper_a, class_weights=(0.5, 1.5)))
    with pytest.raises(CervixError, match=r"What is new: class_weights = \[0\.5, 1\.5\]\."):
        Engine(store).complete([run])
