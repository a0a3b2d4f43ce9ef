"""`cervix train`: cross-validate a recipe on a user's cells, fit it to all of them, and save the model."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
from safetensors.numpy import load_file

from cervix_utils.data.collect import Collection, collect
from cervix_utils.data.spelling import plain
from cervix_utils.deploy import assessment, model, out_of_fold
from cervix_utils.deploy.device import on_device
from cervix_utils.deploy.folds import OwnSplit, checked_split
from cervix_utils.deploy.heads import Float16Heads, Heads
from cervix_utils.deploy.model_page import report_page
from cervix_utils.deploy.scale import check_pixel_size
from cervix_utils.deploy.summary import screen_text
from cervix_utils.engine.devices import accelerators, gpu_problems
from cervix_utils.engine.jobs import Job
from cervix_utils.engine.scheduler import Engine, Retrained
from cervix_utils.engine.store import Store
from cervix_utils.errors import CervixError
from cervix_utils.experiments.paper_b import kept_columns
from cervix_utils.files import store_folder
from cervix_utils.profiles import Profile, profile_named
from cervix_utils.training.catalogue import architecture
from cervix_utils.training.ensembles import merge_classes
from cervix_utils.training.recipes import Recipe
from cervix_utils.training.results import Result
from cervix_utils.training.runs import Run

RECIPES = ("ours", "paper_a", "paper_b")  # the best first
USUAL_CELLS = 300, 5000  # outside this range, our recipe's epochs keep the number of steps within reason
MAX_SVM_CELLS = 10_000  # the swarm holds a number for every pair of cells


def train(
    data: Path | str,
    out: Path | str,
    labels: Path | str | None = None,
    recipe: str | None = None,
    profile: str | None = None,
    *,
    pixel_size: float | None = None,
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
        Herlev, SIPaKMeD, a folder for each class or, with `labels`, any folder of images.
    out : path
        The model's folder.
    labels : path, optional
        A CSV file or workbook with each image's label and, if it is known, its group.
    recipe : {"ours", "paper_a", "paper_b"}, optional
        By default "ours".
    profile : {"paper", "cpu", "quick", "smoke"}, optional
        By default "paper" with a CUDA GPU, and else "cpu".
    pixel_size : float, optional
        In micrometres. With it, the model can read other magnifications.
    classes : int, optional
        Which task of Herlev or SIPaKMeD to learn.
    class_level : int, optional
        Which level of folders holds the classes, where the tree cannot tell.
    folds, workers : int, optional
        By default the profile's folds, and the worker processes that fit.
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
    _check_free(folder, overwrite)
    with on_device(device):
        for problem in gpu_problems():
            print(problem, file=sys.stderr)
        sizes = profile_named(profile or _default_profile())
        labels_file = Path(labels).expanduser() if labels else None
        collection = collect(Path(data).expanduser(), labels_file, classes, pixel_size, class_level)
        if folds is None:  # with few groups, each is a fold
            groups = collection.usable["group"].nunique()
            folds = max(2, min(sizes.folds, groups))
        contents = _make_model(collection, recipe, sizes, folds, workers, float16)
    _check_free(folder, overwrite)  # another command may have got there first
    model.save(folder, contents)
    settings = contents.settings
    saved = f"Saved the model in {folder}. Read {folder / model.REPORT}"
    print(screen_text(settings["scores"]), saved, sep="\n", file=summary_to or sys.stderr)
    return settings["scores"]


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
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise CervixError(f"{folder} cannot be written: {error.strerror}.") from error


def _make_model(
    collection: Collection, recipe: str, profile: Profile, folds: int, workers: int | None, float16: bool
) -> model.Contents:
    """The model's settings, its arrays and its report."""
    cells, names = collection.cells, collection.names
    if recipe == "paper_b" and len(cells) > MAX_SVM_CELLS:
        raise CervixError(f"paper_b's SVM takes at most {MAX_SVM_CELLS:,} cells. Choose another --recipe.")
    try:
        split = checked_split(collection, folds, recipe == "paper_b")
    except CervixError as error:
        raise CervixError(" ".join([str(error), *collection.screening.notes])) from None
    members, outputs = _members(recipe, profile, collection)

    counts = collection.usable["label"].value_counts(sort=False).to_dict()
    census = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    notes = _warnings(collection, profile) + collection.notes
    method = _method(recipe, profile, list(members.values()), folds, collection.grouped)
    print(f"{sum(counts.values()):,} cells: {census}.", *notes, method, sep="\n", file=sys.stderr)

    trained = None
    while trained is None:
        with suppress(Retrained):  # stored runs had lost their weights; now they are here, so start again
            trained = _train_networks(collection, members, len(outputs), split, profile, workers, float16)
    rows, logits = assessment.held_out_cells(collection, trained.fold_heads)
    rules, outcomes = assessment.assess(rows, merge_classes(logits, outputs), names)
    settings = {
        "classes": names,
        "members": {name: asdict(member) for name, member in members.items()},
        "pixel_size": {"micrometres": cells.dataset.pixel_size, "source": collection.scale_source},
        "outputs": outputs,
        "calibration": rules.calibration.to_json(),
        "fine": assessment.fine_settings(collection, rows, logits),
        "operating_point": rules.operating_point and asdict(rules.operating_point),
        "cell_size": float(np.median([image.side for image in rows["image"]])) * cells.dataset.pixel_size,
        "limits": asdict(rules.limits),
        "backing": [asdict(answer) for answer in rules.backing],
        "scores": assessment.summarise(outcomes, names, rules.backing),
        "training": {
            "recipe": recipe,
            "profile": profile.name,
            "cells": counts,
            "folds": folds,
            "groups": int(outcomes["group"].nunique()) if collection.grouped else None,
            "data": cells.fingerprint,
            "release": version("cervix-utils"),
            **trained.provenance,
        },
    }
    page = report_page(collection, outcomes, settings, method, notes)
    arrays = trained.arrays | {model.CHECKSUMS: model.checksum_array(collection.usable["checksum"])}
    return model.Contents(settings, arrays, page, out_of_fold.as_csv(collection, outcomes))


def _members(recipe: str, profile: Profile, collection: Collection) -> tuple[dict[str, Recipe], list[int]]:
    """The recipe of each network, and the class that each of their outputs stands for."""
    cells = collection.cells
    if recipe == "ours":
        stretch = min(4, np.clip(len(cells), *USUAL_CELLS) / len(cells))
        stretched = replace(profile, our_epochs=max(2, round(profile.our_epochs * stretch)))
        return stretched.ours, cells.merging(len(cells.dataset.classes), collection.classes)
    member = profile.paper_a if recipe == "paper_a" else profile.paper_b.backbone
    if member.class_weights and list(map(plain, collection.names)) != ["normal", "abnormal"]:
        member = replace(member, class_weights=None, balance=1)  # A's weights, less its leaning to "normal"
    return {recipe: member}, list(range(collection.classes))


def _method(recipe: str, profile: Profile, members: list[Recipe], folds: int, grouped: bool) -> str:
    sides = " and ".join(map(str, sorted({member.size for member in members})))
    return (
        f"Recipe {recipe}, profile {profile.name}: {len(members)} × {architecture(members[0].model).title} "
        f"at {sides} px for {members[0].epochs} epochs, "
        f"with {folds} folds by {'group' if grouped else 'cell'}."
    )


def _warnings(collection: Collection, profile: Profile) -> list[str]:
    warnings = []
    if not collection.grouped:
        warnings.append(
            "No groups were given, so the estimate may be high: cells of one patient or slide can lie on "
            "both sides of a split. Add a group column with --labels."
        )
    if profile.synthetic:
        warnings.append(f"Profile {profile.name} trains a toy network, only to test the commands.")
    return warnings


class Trained(NamedTuple):
    fold_heads: list[Result]  # the held-out predictions of each member in each fold
    arrays: dict[str, np.ndarray]  # all of the final networks', as "<member>/<name>"
    provenance: dict[str, Any]


def _train_networks(
    collection: Collection,
    members: dict[str, Recipe],
    outputs: int,
    split: OwnSplit,
    profile: Profile,
    workers: int | None,
    float16: bool,
) -> Trained:
    """Train each member on each fold and on all the cells, then fit the heads to every network."""
    keep = frozenset({"weights", "features"} if split.validation else {"weights"})
    final = [
        Run(collection.cells, outputs, split.whole(), 0, recipe, keep=keep) for recipe in members.values()
    ]
    folds = [replace(run, split=split, fold=fold) for run in final for fold in range(split.folds)]
    with closing(Engine(Store(store_folder()), workers)) as engine:

        def results(jobs: Sequence[Job]) -> list[Result]:
            return list(map(Result, jobs, engine.complete(jobs)))

        provenance = results(final + folds)[0].entry.provenance
        fit_heads = Float16Heads if float16 else Heads
        heads = [fit_heads(run) for run in final + folds]
        if split.validation:
            paper_b = replace(profile.paper_b, swarms=1)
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
