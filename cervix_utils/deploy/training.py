"""`cervix train`: cross-validate a recipe on a user's cells, fit it to all of them, and save the model."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from cervix_utils.analysis.results import Result
from cervix_utils.analysis.selection import Search
from cervix_utils.deploy import assessment, model
from cervix_utils.deploy.collect import Collection, collect
from cervix_utils.deploy.folds import OwnSplit, checked_split
from cervix_utils.deploy.heads import Heads
from cervix_utils.deploy.labels import plain
from cervix_utils.deploy.report import report_page
from cervix_utils.errors import CervixError
from cervix_utils.files import store_folder
from cervix_utils.training.catalogue import architecture
from cervix_utils.training.devices import accelerators
from cervix_utils.training.engine import Engine
from cervix_utils.training.jobs import Job
from cervix_utils.training.profiles import Profile, profile_named
from cervix_utils.training.runs import Recipe, Run, every_fold
from cervix_utils.training.store import Store

RECIPES = ("paper_a", "paper_b")  # the best first
MAX_SVM_CELLS = 10_000  # the swarm holds a number for every pair of cells


def train(
    data: Path | str,
    out: Path | str,
    labels: Path | str | None = None,
    recipe: str | None = None,
    profile: str | None = None,
    *,
    classes: int | None = None,
    folds: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> dict[str, Any]:
    """Write a model to the folder `out`, and return its cross-validated scores in percent.

    `data` is Herlev, SIPaKMeD, a folder for each class or, with `labels`, any folder of images.
    Finished folds are stored, so a call that was stopped goes on where it was.
    """
    name, folder = recipe or RECIPES[0], Path(out).expanduser()
    if name not in RECIPES:
        raise CervixError(f"There is no recipe {name!r}. Choose {' or '.join(RECIPES)}.")
    if folds is not None and folds < 2:
        raise CervixError(f"Cross-validation needs 2 folds or more, not {folds}.")
    sizes = profile_named(profile or ("paper" if "cuda:0" in accelerators() else "cpu"))
    _check_free(folder, overwrite)
    found = collect(Path(data).expanduser(), Path(labels).expanduser() if labels else None, classes)
    if name == "paper_b" and len(found.cells) > MAX_SVM_CELLS:
        raise CervixError(f"paper_b's SVM takes at most {MAX_SVM_CELLS:,} cells. Choose another --recipe.")
    split = checked_split(found, folds or sizes.folds, validation=name == "paper_b")
    chosen, outputs = _recipe(name, sizes, found)
    notes = _warnings(found, sizes) + found.notes
    counts = dict(zip(found.names, np.bincount(found.cells.labels(found.classes)).tolist(), strict=True))
    method = (
        f"Recipe {name}, profile {sizes.name}: {architecture(chosen.model).title} at {chosen.size} px for "
        f"{chosen.epochs} epochs, with {split.folds} folds by {'group' if found.grouped else 'cell'}."
    )
    census = f"{len(found.cells):,} cells: {', '.join(f'{n:,} {label}' for label, n in counts.items())}."
    print(census, *notes, method, sep="\n", file=sys.stderr)

    runs = [
        replace(run, keep=frozenset({"features"}))
        for run in every_fold(found.cells, len(outputs), split, chosen)
    ]
    whole = OwnSplit("all", validation=split.validation)
    runs.append(replace(runs[0], split=whole, keep=frozenset({"features", "weights"})))
    trained, heads, arrays = _compute(runs, sizes, workers)

    rows, scores = assessment.held_out(found, trained[:-1], heads[:-1], outputs)
    slope, offsets, limits = assessment.fit(rows, scores)
    outcomes = assessment.judge(found, rows, scores)
    settings = {
        "classes": found.names,
        "recipe": asdict(chosen),
        "outputs": outputs,
        "calibration": {"slope": slope, "offsets": offsets.tolist()},
        "limits": asdict(limits),
        "scores": assessment.summarise(outcomes),
        "training": {"recipe": name, "profile": sizes.name, "cells": counts, "folds": split.folds}
        | {"groups": int(outcomes["group"].nunique()) if found.grouped else None}
        | {"data": found.cells.fingerprint, "release": version("cervix-utils")}
        | trained[-1].entry.provenance,
    }
    page = report_page(found, chosen, outcomes, settings, method, notes)
    _check_free(folder, overwrite)  # another command may have got there first
    model.save(folder, settings, arrays, page)
    return settings["scores"]  # type: ignore[return-value]


def _check_free(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise CervixError(f"{folder} is a file. A model is a folder: choose another --out.")
    if not overwrite and folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise CervixError(
            f"{folder} already exists and is not empty. Choose another --out, or add --overwrite."
        )
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise CervixError(f"{folder} cannot be written: {error.strerror}.") from error


def _recipe(name: str, profile: Profile, found: Collection) -> tuple[Recipe, list[int]]:
    """The recipe, and the class that each of its network's outputs stands for."""
    outputs = list(range(found.classes))
    if name == "paper_b":
        return profile.paper_b, outputs
    if list(map(plain, found.names)) == ["normal", "abnormal"]:
        return profile.paper_a, outputs
    # Paper A's extra weight on normal cells means nothing for other classes.
    return replace(profile.paper_a, class_weights=(1, 1) if found.classes == 2 else None), outputs


def _warnings(found: Collection, profile: Profile) -> list[str]:
    warnings = {
        "No groups were given, so the estimate may be high: cells of one patient or slide can lie on both "
        "sides of a split. Add a group column with --labels.": not found.grouped,
        f"Profile {profile.name} trains a toy network, only to test the commands.": profile.synthetic,
    }
    return [warning for warning, applies in warnings.items() if applies]


def _compute(
    runs: list[Run], profile: Profile, workers: int | None
) -> tuple[list[Result], list[Result], dict[str, np.ndarray]]:
    """The runs, what is fitted to their features, and all arrays of the last one."""
    with closing(Engine(Store(store_folder()), workers)) as engine:

        def results(jobs: Sequence[Job]) -> list[Result]:
            return list(map(Result, jobs, engine.complete(jobs)))

        trained, jobs = results(runs), [Heads(run) for run in runs]
        if len(runs[0].parts.validation):
            searches = results([Search(run, profile.particles, profile.generations) for run in runs])
            jobs = [
                Heads(found.run, tuple(np.flatnonzero(found.table["kept"]).tolist())) for found in searches
            ]
        heads = results(jobs)
        engine.ensure_kept([runs[-1]])
        engine.ensure_kept([jobs[-1]])
        weights, fitted = engine.store.kept(runs[-1], "weights"), engine.store.kept(jobs[-1], "heads")
    return trained, heads, load_file(str(weights)) | load_file(str(fitted))
