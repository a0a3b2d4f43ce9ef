"""Time `cervix train` and `cervix predict` against those of release 0.3.0, which has its defaults.

The release is taken from this checkout's git history. Both sides read the same BMP files, start with an empty
cache, and are timed as whole commands. On two cores, the release trains on 1,000 cells for half an hour with
bfloat16, and for hours without. It needs a library that we have since dropped: pip install '.[benchmarks]'.
"""

import argparse
import io
import os
import subprocess
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
from common import (
    SHORT_MODEL_CELLS,
    cells_in,
    cervix,
    default_members,
    machine,
    options,
    passed_on,
    python,
    report,
    scratch_engine,
    seconds,
    short_model,
    shuffled_rows,
    write_labelled,
)

from cervix_utils.data.cells import Cells
from cervix_utils.files import PROJECT, cache_folder, read_json
from cervix_utils.profiles import CPU
from cervix_utils.training.catalogue import pretrained_file

RELEASE = "715906d"  # the commit of 0.3.0
SHORT_MODEL_OF_THE_RELEASE = """
import dataclasses, sys
from cervix_utils import deploy
from cervix_utils.training import profiles
profiles.PROFILES["short"] = dataclasses.replace(profiles.CPU, our_epochs=1)
folder, labels, out, pixel_size = sys.argv[1:]
deploy.train(folder, out, labels, profile="short", folds=2, pixel_size=float(pixel_size))
"""


def unpack_release(folder: Path) -> Path:
    command = ["git", "-C", PROJECT, "archive", "--format=zip", RELEASE, "cervix_utils"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        raise SystemExit(f"Error: this needs a git clone that has the commit {RELEASE}, of release 0.3.0.")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    python("-c", "import cervix_utils.deploy.training", **using(folder))  # a missing library shows at once
    return folder


def using(code: Path) -> dict:
    """The settings of a process that imports the package from `code`, and has an empty cache and store."""
    cache = mkdtemp(dir=cache_folder())
    search_path = os.pathsep.join([str(code), os.environ.get("PYTHONPATH", "")])
    variables = {"PYTHONPATH": search_path, "CERVIX_CACHE": cache, "CERVIX_STORE": f"{cache}/store"}
    return {"cwd": code, "env": os.environ | variables}


def timed(side: str, code: Path, *arguments: object) -> dict:
    """A command's seconds by the clock, and those that the cores spent on it and its workers."""
    before = os.times()
    wait = seconds(partial(cervix, *arguments, **using(code)))
    after = os.times()
    core_s = after.children_user + after.children_system - before.children_user - before.children_system
    return {f"{side}_s": wait, f"{side}_core_s": core_s}


def with_ratio(row: dict) -> dict:
    if "release_s" in row:
        return row | {"ratio": row["release_s"] / row["today_s"]}
    return row


def training(cells: Cells, count: int, sides: dict[str, Path], models: dict[str, Path], extra: dict) -> dict:
    """Each side gets its `extra` arguments, and its model is put in `models`."""
    folder = cache_folder() / f"train-{count}"
    labels = write_labelled(cells, shuffled_rows(cells, count), folder)
    row = {"name": "train", "cells": count}
    for side, code in sides.items():
        models[side] = folder.with_name(f"{side}-{count}")
        arguments = ["--data", folder, "--labels", labels, "--pixel-size", cells.dataset.pixel_size]
        row |= timed(side, code, "train", *arguments, *extra[side], "--out", models[side])
        row[f"{side}_accuracy"] = read_json(models[side] / "model.json")["scores"]["accuracy"]
        print(f"{side} trained on {count:,} cells in {row[f'{side}_s']:.0f} s.", flush=True)
    return with_ratio(row)


def barely_trained(cells: Cells, side: str, code: Path, recipe: str | None) -> Path:
    folder = cache_folder() / f"short-{side}"
    if side == "today":
        return short_model(cells, folder, recipe)
    labels = write_labelled(cells, shuffled_rows(cells, SHORT_MODEL_CELLS), folder / "cells")
    arguments = [folder / "cells", labels, folder / "model", cells.dataset.pixel_size]
    python("-c", SHORT_MODEL_OF_THE_RELEASE, *arguments, **using(code))
    return folder / "model"


def predicting(cells: Cells, count: int, sides: dict[str, Path], models: dict[str, Path]) -> dict:
    """An image that is taken for no cell costs less, so the row counts those that got an answer."""
    folder = cache_folder() / "new"
    write_labelled(cells, shuffled_rows(cells, count), folder)
    row = {"name": "predict", "cells": count}
    for side, code in sides.items():
        answers = folder.with_name(f"{side}-answers.csv")
        scale = ["--pixel-size", cells.dataset.pixel_size]
        row |= timed(side, code, "predict", models[side], folder, *scale, "--csv", answers)
        row[f"{side}_answered"] = pd.read_csv(answers)["prediction"].count()
    return with_ratio(row)


def rows(given: argparse.Namespace) -> Iterator[dict]:
    sides = {} if given.today_only else {"release": unpack_release(cache_folder() / "release")}
    sides["today"] = PROJECT
    cells = cells_in(given.data, given.dataset)
    for recipe in [*default_members().values(), *CPU.ours.values()]:
        pretrained_file(recipe.model)  # no side waits for a download
    models: dict[str, Path] = {}
    if "train" in given.only:
        if max(given.cells) > len(cells):
            raise SystemExit(f"Error: {cells} has too few cells for --cells {max(given.cells)}.")
        extra = {"release": passed_on(given, "profile"), "today": passed_on(given, "recipe", "profile")}
        for count in sorted(set(given.cells)):
            yield training(cells, count, sides, models, extra)
    else:
        models = {side: barely_trained(cells, side, code, given.recipe) for side, code in sides.items()}
    if "predict" in given.only:
        yield predicting(cells, given.files, sides, models)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--only", nargs="+", choices=("train", "predict"), default=("train", "predict"))
    parser.add_argument("--cells", type=int, nargs="+", default=[1000], help="a row of train for each")
    parser.add_argument("--files", type=int, default=5000, help="for predict")
    parser.add_argument("--dataset", choices=("cric", "sipakmed", "herlev"), default="cric")
    parser.add_argument("--today-only", action="store_true", help="leave the release out")
    parser.add_argument("--recipe", help="for today's train, in place of its default")
    parser.add_argument("--profile", help="for train, such as smoke to try this script out")
    given = parser.parse_args()
    print(machine())
    with scratch_engine():
        report(rows(given), given.csv)


if __name__ == "__main__":
    main()
