"""Time the engine against a plain loop, on scaled-down studies. docs/performance.md gives the method."""

import argparse
import itertools
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import joblib
import numpy as np
import plain
from common import (
    cells_in,
    machine,
    options,
    report,
    sample,
    scratch_engine,
    seconds,
    short_model,
    write_files,
)

from cervix_utils.data.cells import Cells
from cervix_utils.data.splits import Split
from cervix_utils.deploy import predict
from cervix_utils.engine.devices import worker_devices
from cervix_utils.engine.jobs import Job
from cervix_utils.engine.scheduler import Engine
from cervix_utils.experiments.attention import Explain
from cervix_utils.experiments.selection import Search, Swarm
from cervix_utils.files import cache_folder
from cervix_utils.profiles import CPU
from cervix_utils.training.runs import Run, every_fold

ON_CPU = plain.DEVICE.type == "cpu"
MINUTES = 12 if ON_CPU else 6
# Each row's share of those minutes. The swarm uses no GPU, so there it runs only when asked for.
SHARES = {"training": 9, "training_224": 11, "grid": 18, "study_a": 38, "gradcam": 3, "predict": 6}
if ON_CPU:
    SHARES["swarm"] = 15
FULL_SIZE = "final_224"  # over an hour on two cores, so only when asked for
BASELINE_SHARE = 0.7  # of a row's time; the rest is for our side
KINDS, FOLDS = ("flip", "colour", "affine"), Split("cell", 5)
SIZE = 96 if ON_CPU else 224  # of the studies, as in the cpu and paper profiles
FINAL = replace(CPU.paper_a, size=SIZE, epochs=3)  # 1, 2 and 3 epochs stand for the paper's 5, 10 and 15
UNIT = 80  # cells: four folds of them fill the largest batch
MAPS, FILES = 160, 480  # for `gradcam` and `predict`

Stages = list[list]  # lists of jobs; the two sides take turns, stage by stage
Study = Callable[[Cells], Stages]


class Pace(NamedTuple):
    """How long the baseline takes for a run at one image size."""

    set_up_s: float
    image_s: float  # for each training image in each epoch


def training(cells: Cells, size: int) -> Stages:
    recipe, workers = replace(FINAL, size=size, augment=KINDS), len(worker_devices())
    count = workers + workers % 2
    return [[Run(cells, 2, FOLDS, fold, recipe, seed) for seed in range(count)] for fold in range(2)]


def grid(cells: Cells, fold: int) -> list[Run]:
    settings = itertools.product((16, 32, 64), (1e-4, 5e-4, 1e-3), (1, 2, 3))
    return [Run(cells, 2, FOLDS, fold, replace(FINAL, batch=b, rate=r, epochs=e)) for b, r, e in settings]


def grids(cells: Cells, folds: int) -> Stages:
    return [[run for fold in range(folds) for run in grid(cells, fold)]]


def study_a(cells: Cells, seeds: int) -> Stages:
    """One of the five folds of Tables 1–4, and so a fifth of the runs on all cells."""
    augments = [chosen for count in range(4) for chosen in itertools.combinations(KINDS, count)]
    weights = [None, (1, 1), (0.85, 1.15), (1.15, 0.85), (0.7, 1.3), (1.3, 0.7)]
    tables = [replace(FINAL, augment=a) for a in augments] + [
        replace(FINAL, class_weights=w) for w in weights
    ]
    chosen = [replace(FINAL, batch=b, epochs=e) for b, e in ((16, 3), (32, 2), (32, 3), (64, 3))]
    replications = [Run(cells, 2, FOLDS, 0, recipe, seed) for recipe in chosen for seed in range(seeds)]
    replications += [Run(cells, 2, Split("all"), 0, recipe, seed) for recipe in chosen for seed in range(2)]
    return [[Run(cells, 2, FOLDS, 0, recipe) for recipe in tables] + grid(cells, 0), replications]


def swarm(herlev: Cells, sipakmed: Cells) -> Stages:
    """All the cells of all four tasks, on two splits. Neither side stops early."""
    recipe = replace(CPU.paper_b.backbone, size=32, epochs=1, warmup_epochs=0)
    tasks = [(herlev, 2), (sipakmed, 2), (sipakmed, 3), (sipakmed, 5)]
    runs = [Run(*task, Split("holdout", seed=seed), 0, recipe, seed) for task in tasks for seed in range(2)]
    return [[Search(run, Swarm(20, 8, patience=8)) for run in runs]]


def gradcam(cells: Cells) -> Stages:
    recipe = replace(FINAL, size=224, epochs=1)
    return [[Explain(Run(cells, 2, Split("cell", 2), fold, recipe)) for fold in range(2)]]


STUDIES: dict[str, list[Study]] = {
    "training": [partial(training, size=96)],
    "training_224": [partial(training, size=224)],
    "grid": [partial(grids, folds=2)],
    "study_a": [partial(study_a, seeds=10)],
}
if not ON_CPU:  # starting its runs may take the baseline all the time, so there are versions with fewer
    STUDIES["grid"].append(partial(grids, folds=1))
    STUDIES["study_a"].append(partial(study_a, seeds=2))


def fitted(versions: list[Study], herlev: Cells, paces: dict[int, Pace], allowed_s: float) -> Stages:
    """The first version that fits the time, on as many cells as the baseline can take, and at least UNIT."""
    for study in versions:
        runs = list(itertools.chain(*study(sample(herlev, UNIT))))
        pace = paces[runs[0].recipe.size]
        images = sum(len(run.parts.train) * run.recipe.epochs for run in runs)
        units = (allowed_s - len(runs) * pace.set_up_s) / (images * pace.image_s)
        if units >= 1:
            break
    return study(sample(herlev, UNIT * max(1, int(units))))


def result(name: str, cells: int, jobs: int, baseline_s: float, ours_s: float) -> dict:
    times = {"baseline_s": baseline_s, "ours_s": ours_s, "ratio": baseline_s / ours_s}
    return {"name": name, "cells": cells, "jobs": jobs} | times


def predicting(herlev: Cells) -> dict:
    """The default recipe's model, on image files. Both sides load it, and must give the same answers."""
    folder = cache_folder() / "predict"
    model, files = short_model(herlev, folder), write_files(sample(herlev, FILES), folder / "new")
    baseline_s = ours_s = 0.0
    for half in (files[::2], files[1::2]):
        began = time.perf_counter()
        theirs = plain.classify(model, half)
        between = time.perf_counter()
        table = predict(model, half, pixel_size=herlev.dataset.pixel_size)
        baseline_s += between - began
        ours_s += time.perf_counter() - between
        ours = table.filter(like="p_").to_numpy(float)
        answered = ~np.isnan(ours[:, 0])  # `predict` may take an image for no cell
        np.testing.assert_allclose(ours[answered], theirs[answered], atol=1e-3)
    return result("predict", len(files), 2, baseline_s, ours_s)


def baseline(engine: Engine, loader_workers: int, jobs: list[Job]) -> None:
    for job in jobs:
        if isinstance(job, Search):
            plain.search(job, engine.store.kept(job.parent, "features"))
        elif isinstance(job, Explain):
            plain.explain(job.run, engine.store.kept(job.parent, "weights"))
        else:
            plain.train(job, loader_workers)


def compare(name: str, stages: Stages, engine: Engine, loader_workers: int) -> dict:
    shutil.rmtree(engine.store.folder / "entries")
    baseline_s = ours_s = 0.0
    for jobs in stages:
        engine.ensure_kept([job.parent for job in jobs if job.parent])  # both sides start from these
        baseline_s += seconds(partial(baseline, engine, loader_workers, jobs))
        ours_s += seconds(partial(engine.complete, jobs))
    jobs = list(itertools.chain(*stages))
    runs = [job.parent or job for job in jobs]
    return result(name, max(len(run.cells) for run in runs), len(jobs), baseline_s, ours_s)


def warm_up(engine: Engine, herlev: Cells, names: list[str]) -> None:
    """Load both sides' libraries."""
    cells, recipe = sample(herlev, UNIT), replace(FINAL, size=32, epochs=1)
    runs = [Run(cells, 2, Split("holdout"), 0, recipe, seed) for seed in range(len(worker_devices()))]
    stages: Stages = [runs]
    if "swarm" in names:
        stages.append([Search(run, Swarm(2, 1)) for run in runs])
    if "gradcam" in names:
        stages.append([Explain(run) for run in runs])
    for jobs in stages:
        engine.complete(jobs)
        baseline(engine, 0, jobs[:1])


def pace_of(cells: Cells, size: int, loader_workers: int) -> Pace:
    """From a run of two epochs: whatever the first took longer is the set-up."""
    run = Run(cells, 2, FOLDS, 0, replace(FINAL, size=size, epochs=2, augment=KINDS))
    began = time.perf_counter()
    first_ended, second_ended = (time.perf_counter() for _ in plain.scored_epochs(run, loader_workers))
    epoch_s = second_ended - first_ended
    set_up_s = time.perf_counter() - began - 2 * epoch_s
    return Pace(max(0.0, set_up_s), epoch_s / len(run.parts.train))


def measure_baseline(herlev: Cells) -> tuple[int, dict[int, Pace]]:
    """The baseline's best number of loader workers, and its pace with them at both image sizes."""
    cells = sample(herlev, UNIT * 3 // 2) if ON_CPU else herlev
    counts = [count for count in (0, 1, 2, 4, 8) if count <= joblib.cpu_count()]
    by_count = {count: pace_of(cells, SIZE, count) for count in counts}

    def run_s(count: int) -> float:
        return by_count[count].set_up_s + FINAL.epochs * len(cells) * by_count[count].image_s

    best = min(counts, key=run_s)
    other_size = 224 if ON_CPU else 96
    return best, {SIZE: by_count[best], other_size: pace_of(cells, other_size, best)}


def rows(engine: Engine, given: argparse.Namespace) -> Iterator[dict]:
    deadline = time.perf_counter() + 60 * given.minutes
    herlev = cells_in(given.data, "herlev")
    sipakmed = cells_in(given.data, "sipakmed") if "swarm" in given.only else None
    warm_up(engine, herlev, given.only)
    loader_workers, paces = measure_baseline(herlev)
    print(machine(), f"The baseline has {loader_workers} loader workers.")
    for size, pace in paces.items():
        print(f"At {size} px: {pace.set_up_s:.1f} s to start a run, then {1 / pace.image_s:.0f} images/s.")

    share_s = (deadline - time.perf_counter()) / sum(SHARES.values())
    for name in given.only:
        if name == "predict":
            yield predicting(herlev)
            continue
        if name == "swarm":
            stages = swarm(herlev, sipakmed)
        elif name == "gradcam":
            stages = gradcam(sample(herlev, MAPS))
        elif name == FULL_SIZE:
            stages = [every_fold(herlev, 2, FOLDS, CPU.paper_a_large)]
        elif given.cells:
            stages = STUDIES[name][0](sample(herlev, given.cells))
        else:
            allowed_s = min(SHARES[name] * share_s, deadline - time.perf_counter())
            stages = fitted(STUDIES[name], herlev, paces, BASELINE_SHARE * allowed_s)
        yield compare(name, stages, engine, loader_workers)


def main() -> None:
    parser = options(__doc__)
    names = sorted({*SHARES, "swarm", FULL_SIZE})
    parser.add_argument("--only", nargs="+", choices=names, default=list(SHARES))
    parser.add_argument("--minutes", type=float, default=MINUTES, help="the time that all rows are sized for")
    parser.add_argument("--cells", type=int, help="Herlev cells in a study; default: what fits the time")
    given = parser.parse_args()
    if given.cells is not None and given.cells < UNIT:
        parser.error(f"--cells is at least {UNIT}")
    with scratch_engine() as engine:
        report(rows(engine, given), given.csv)


if __name__ == "__main__":
    main()
