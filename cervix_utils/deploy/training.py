"""`cervix train`: cross-validate a recipe on a user's cells, fit it to all of them, and save the model."""

import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from cervix_utils.data.collect import Collection, collect
from cervix_utils.deploy import advice, assessment, out_of_fold, scoring
from cervix_utils.deploy.folds import OwnSplit, checked_split
from cervix_utils.deploy.heads import Float16Heads, Heads
from cervix_utils.deploy.members import RECIPES, members_of, suited, usual_folds
from cervix_utils.deploy.model import CHECKSUMS, REPORT, Contents, checksum_array, save
from cervix_utils.deploy.operating_point import as_share, in_words
from cervix_utils.deploy.scale import check_pixel_size
from cervix_utils.deploy.summary import screen_text
from cervix_utils.deploy.writing import out_folder
from cervix_utils.deploy.writing.model_page import report_page
from cervix_utils.engine.devices import accelerators, gpu_problems, on_device
from cervix_utils.engine.jobs import Job
from cervix_utils.engine.scheduler import Engine, Retrained
from cervix_utils.engine.store import Store
from cervix_utils.errors import CervixError, name_some
from cervix_utils.experiments.paper_b import kept_columns
from cervix_utils.files import store_folder
from cervix_utils.profiles import Profile, profile_named
from cervix_utils.training.catalogue import pretrained_file
from cervix_utils.training.ensembles import merge_classes
from cervix_utils.training.families import full_name
from cervix_utils.training.recipes import Recipe
from cervix_utils.training.results import Result
from cervix_utils.training.runs import Run

MAX_SVM_CELLS = 10_000  # the swarm holds a number for every pair of cells


class Plan(NamedTuple):
    """The options of `train` that say how to make the model, once they are checked."""

    recipe: str
    profile: Profile
    members: dict[str, Recipe]
    folds: int | None
    sensitivity: float | None
    float16: bool
    workers: int | None


def train(
    data: Path | str,
    out: Path | str,
    labels: Path | str | None = None,
    recipe: str | None = None,
    profile: str | None = None,
    *,
    model: str | None = None,
    sensitivity: float | None = None,
    pixel_size: float | None = None,
    cell_size: float | None = None,
    merge: Sequence[str] = (),
    classes: int | None = None,
    class_level: int | None = None,
    folds: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    device: str | None = None,
    float16: bool = False,
    summary_to: TextIO | None = None,
) -> dict[str, Any]:
    """Cross-validate a model on labelled cells, fit it to all of them, and save it with its report.

    Finished folds are stored, so a call that was stopped goes on where it was.

    Parameters
    ----------
    data : path
        A public set, a folder for each class or, with `labels`, any folder of images.
    out : path
        The model's folder.
    labels : path, optional
        A CSV file or workbook with each image's label and, if it is known, its group. For whole fields, a
        table that also has each cell's point or box, or QuPath's GeoJSON.
    recipe : {"fast", "ours", "transfer", "paper_a", "paper_b"}, optional
        By default "fast".
    profile : {"paper", "cpu", "quick", "smoke"}, optional
        By default "paper" with a CUDA GPU, and else "cpu".
    model : str, optional
        A timm name, such as "resnet18", in place of the recipe's own backbone.
    sensitivity : float, optional
        For two classes, the share of abnormal cells to find, such as 0.95 or 95. It sets a threshold from the
        out-of-fold predictions. By default, the answer is the likelier class.
    pixel_size : float, optional
        In micrometres. With it, the model can read other magnifications.
    cell_size : float, optional
        The side of the square that is cut around each mark, in micrometres. By default 40.
    merge : sequence of str
        Labels to answer as one class, such as "abnormal=LSIL,HSIL".
    classes : int, optional
        Which task of a public set to learn.
    class_level : int, optional
        Which level of folders holds the classes, where the tree cannot tell.
    folds, workers : int, optional
        By default the profile's folds, or three for "fast", and the worker processes that fit.
    overwrite : bool
        Whether to replace a model in `out`.
    device : str, optional
        "cpu", "cuda", "cuda:N" or "mps". By default, the best that works.
    float16 : bool
        Whether to store the weights in float16, which halves the model. They are rounded before the
        calibration and the limits are fitted.
    summary_to : text stream, optional
        Where to print what the model is worth. By default standard error, with the progress.

    Returns
    -------
    dict
        The cross-validated scores in percent, those of each class under "by_class", and under "verdict" a
        sentence on whether the model learned. docs/models.md lists them.

    Examples
    --------
    >>> scores = train("cells", "model", labels="labels.csv")
    >>> scores["balanced_accuracy"], scores["verdict"]
    """
    recipe, folder = recipe or RECIPES[0], Path(out).expanduser()
    if recipe not in RECIPES:
        raise CervixError(f"There is no recipe {recipe!r}. Choose from {', '.join(RECIPES)}.")
    if folds is not None and folds < 2:
        raise CervixError(f"Cross-validation needs 2 folds or more, not {folds}.")
    check_pixel_size(pixel_size)
    sensitivity = None if sensitivity is None else as_share(sensitivity)
    _check_free(folder, overwrite)
    with on_device(device):
        for problem in gpu_problems():
            print(problem, file=sys.stderr)
        sizes = profile_named(profile or _default_profile())
        members = _checked_members(recipe, sizes, model)
        plan = Plan(recipe, sizes, members, folds, sensitivity, float16, workers)
        root, labels_file = Path(data).expanduser(), Path(labels).expanduser() if labels else None
        collection = collect(
            root, labels_file, classes, pixel_size, class_level, cell_size=cell_size, merge=merge
        )
        notes = collection.notes + advice.on_a_test_split(collection, root, labels_file)
        contents = _make_model(collection, plan, notes)
    _check_free(folder, overwrite)  # another command may have got there first
    save(folder, contents)

    settings = contents.settings
    lines = [screen_text(settings["scores"]), *in_words(settings["operating_point"], settings["classes"])]
    lines.append(f"Saved the model in {folder}. Read {folder / REPORT}")
    print(*lines, sep="\n", file=summary_to or sys.stderr)
    return settings["scores"]


def _checked_members(recipe: str, profile: Profile, model: str | None) -> dict[str, Recipe]:
    """A backbone that is unknown, cannot be trained or has no weights is refused before a cell is decoded."""
    if model is None:
        return members_of(recipe, profile)
    name = full_name(model)
    if name != model:
        print(f"The model {model} is {name}. Give that name to be sure of the same weights.", file=sys.stderr)
    members = members_of(recipe, profile, name)
    pretrained_file(name)
    return members


def _default_profile() -> str:
    has_cuda = any(device.startswith("cuda") for device in accelerators())
    return "paper" if has_cuda else "cpu"


def _check_free(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise CervixError(f"{folder} is a file. A model is a folder: choose another --out.")
    if not overwrite and folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise CervixError(
            f"{folder} already exists and is not empty. Choose another --out, or add --overwrite."
        )
    out_folder.check_writable(folder)


def _make_model(collection: Collection, plan: Plan, notes: list[str]) -> Contents:
    """Cross-validate, fit the final networks, and describe them. `notes` say how the cells were read."""
    split = _split(collection, plan)
    members, outputs = suited(plan.recipe, plan.members, collection)
    plan = plan._replace(members=members)

    counts = collection.usable["label"].value_counts(sort=False).to_dict()
    census = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    warnings = advice.on_the_estimate(collection, plan.profile)
    warnings += advice.on_the_sensitivity(collection, plan.sensitivity)
    method = _method(plan, split.folds, collection.grouped)
    print(f"{sum(counts.values()):,} cells: {census}.", *warnings, *notes, method, sep="\n", file=sys.stderr)

    trained = None
    while trained is None:
        with suppress(Retrained):  # stored runs had lost their weights; now they are here, so start again
            trained = _train_networks(collection, plan, len(outputs), split)
    cells, names = collection.cells, collection.names
    rows, logits = assessment.held_out_cells(collection, trained.fold_heads)
    rules, outcomes = assessment.assess(rows, merge_classes(logits, outputs), names, plan.sensitivity)
    settings: dict[str, Any] = {
        "classes": names,
        "members": {name: asdict(member) for name, member in members.items()},
        "pixel_size": {"micrometres": cells.dataset.pixel_size, "source": collection.scale_source},
        "cell_size": _cell_size(collection, rows),
        "outputs": outputs,
        "calibration": rules.calibration.to_json(),
        "fine": assessment.fine_settings(collection, rows, logits),
        "operating_point": rules.operating_point and asdict(rules.operating_point),
        "limits": asdict(rules.limits),
        "backing": [asdict(answer) for answer in rules.backing],
        "scores": scoring.summarise(outcomes, names, rules.backing),
        "training": {
            "recipe": plan.recipe,
            "profile": plan.profile.name,
            "cells": counts,
            "folds": split.folds,
            "groups": int(outcomes["group"].nunique()) if collection.grouped else None,
            "data": cells.fingerprint,
            "release": version("cervix-utils"),
            **trained.provenance,
        },
    }
    threshold = in_words(settings["operating_point"], names)
    page = report_page(collection, outcomes, settings, method, threshold + warnings + notes)
    arrays = trained.arrays | {CHECKSUMS: checksum_array(collection.usable["checksum"])}
    return Contents(settings, arrays, page, out_of_fold.as_csv(collection, outcomes))


def _split(collection: Collection, plan: Plan) -> OwnSplit:
    """The folds, unless the plan cannot be carried out on these cells."""
    has_svm = plan.recipe == "paper_b"
    if has_svm and len(collection.cells) > MAX_SVM_CELLS:
        raise CervixError(f"paper_b's SVM takes at most {MAX_SVM_CELLS:,} cells. Choose another --recipe.")
    if plan.sensitivity and collection.classes != 2:
        raise CervixError(
            f"--sensitivity is for two classes, and these cells have {collection.classes}: "
            f"{name_some(collection.names)}. "
            "Join them into two with --merge or, for a public set, --classes 2."
        )
    groups = collection.usable["group"].nunique()
    usual = usual_folds(plan.recipe, plan.profile)
    folds = plan.folds or max(2, min(usual, groups))  # with few groups, each is a fold
    try:
        return checked_split(collection, folds, validation=has_svm)
    except CervixError as error:
        raise CervixError(" ".join([str(error), *collection.screening.notes])) from None


def _cell_size(collection: Collection, rows: pd.DataFrame) -> float:
    """In micrometres. A model of crops is to get marked cells at the size of its median crop."""
    if collection.cell_size:
        return collection.cell_size
    median_side = float(np.median([image.side for image in rows["image"]]))
    return median_side * collection.cells.dataset.pixel_size


def _method(plan: Plan, folds: int, grouped: bool) -> str:
    members = list(plan.members.values())
    sides = " and ".join(map(str, sorted({member.size for member in members})))
    return (
        f"Recipe {plan.recipe}, profile {plan.profile.name}: {len(members)} × {members[0].network_title} "
        f"at {sides} px for {members[0].epochs} epochs, "
        f"with {folds} folds by {'group' if grouped else 'cell'}."
    )


class Trained(NamedTuple):
    fold_heads: list[Result]  # the held-out predictions of each member in each fold
    arrays: dict[str, np.ndarray]  # all of the final networks', as "<member>/<name>"
    provenance: dict[str, Any]


def _train_networks(collection: Collection, plan: Plan, outputs: int, split: OwnSplit) -> Trained:
    """Train each member on each fold and on all the cells, then fit the heads to every network."""
    members = plan.members
    keep = frozenset({"weights", "features"} if split.validation else {"weights"})
    final = [
        Run(collection.cells, outputs, split.whole(), 0, recipe, keep=keep) for recipe in members.values()
    ]
    folds = [replace(run, split=split, fold=fold) for run in final for fold in range(split.folds)]
    with closing(Engine(Store(store_folder()), plan.workers)) as engine:

        def results(jobs: Sequence[Job]) -> list[Result]:
            return list(map(Result, jobs, engine.complete(jobs)))

        provenance = results(final + folds)[0].entry.provenance
        fit_heads = Float16Heads if plan.float16 else Heads
        heads = [fit_heads(run) for run in final + folds]
        if split.validation:
            paper_b = replace(plan.profile.paper_b, swarms=1)
            searches = results(paper_b.searches(final + folds))
            heads = [fit_heads(search.run, kept_columns(search), paper_b.svm) for search in searches]
        fold_heads = results(heads)[len(final) :]

        arrays = _kept_arrays(engine, dict(zip(members, final, strict=True)), "weights")
        arrays = heads[0].as_saved(arrays)
        arrays |= _kept_arrays(engine, dict(zip(members, heads[: len(final)], strict=True)), "heads")
        for run in folds:  # their predictions are stored, so their weights would only fill the disk
            if weights := engine.store.kept(run, "weights"):
                weights.unlink(missing_ok=True)
    return Trained(fold_heads, arrays, provenance)


def _kept_arrays(engine: Engine, jobs: dict[str, Job], what: str) -> dict[str, np.ndarray]:
    engine.ensure_kept(list(jobs.values()))
    arrays = {}
    for member, job in jobs.items():
        for name, array in load_file(str(engine.store.kept(job, what))).items():
            arrays[f"{member}/{name}"] = array
    return arrays
