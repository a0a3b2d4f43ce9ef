"""What the benchmarks share: options, a sample of real cells, an empty store, and the report."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
import torch
from PIL import Image

from cervix_utils import deploy
from cervix_utils.data.cells import Cell, Cells
from cervix_utils.data.download import load
from cervix_utils.deploy.members import RECIPES, members_of, suited
from cervix_utils.engine.devices import default_device, device_name, precision
from cervix_utils.engine.scheduler import Engine
from cervix_utils.engine.store import Store
from cervix_utils.errors import CervixError
from cervix_utils.files import atomic
from cervix_utils.profiles import CPU
from cervix_utils.training.recipes import Recipe

SHORT_MODEL_CELLS = 80


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds the data sets")
    parser.add_argument("--csv", type=Path, help="where to write the results")
    return parser


def cells_in(folder: Path, name: str) -> Cells:
    try:
        return load(name, folder.expanduser(), download=False)
    except CervixError as error:
        raise SystemExit(f"Error: {error}") from None


def sample(cells: Cells, count: int) -> Cells:
    """About the same share of each class."""
    shuffled = cells.manifest.sample(frac=1, random_state=0)
    classes = shuffled.groupby("label")["name"]
    rows = shuffled.loc[(classes.cumcount() / classes.transform("size")).nsmallest(count).index]
    chosen = [Cell(row.label, row.name, cells.image(row.Index), row.format) for row in rows.itertuples()]
    return Cells.gather(cells.dataset, chosen)


def write_files(cells: Cells, folder: Path, rows: Iterable[int] | None = None) -> list[Path]:
    """As BMP files, in a folder for each class."""
    files = []
    for row in range(len(cells)) if rows is None else rows:
        files.append(folder / cells.manifest["label"][row] / f"{cells.manifest['name'][row]}.bmp")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(cells.image(row)).save(files[-1])
    return files


def write_labelled(cells: Cells, rows: Iterable[int], folder: Path) -> Path:
    """A user's own cells: numbered BMP files, and beside the folder the table that this returns.

    The labels are those of the set's two-class task, and the groups are its widest.
    """
    folder.mkdir(parents=True)
    names, labels, groups = cells.class_names(2), cells.labels(2), cells.groups()
    table = []
    for number, row in enumerate(rows):
        Image.fromarray(cells.image(row)).save(folder / f"{number}.bmp")
        table.append({"file": f"{number}.bmp", "label": names[labels[row]], "group": f"group {groups[row]}"})
    pd.DataFrame(table).to_csv(folder.with_suffix(".csv"), index=False)
    return folder.with_suffix(".csv")


def shuffled_rows(cells: Cells, count: int) -> np.ndarray:
    """Rows in a fixed random order. They start again if the set has too few."""
    return np.resize(np.random.default_rng(0).permutation(len(cells)), count)


def default_members() -> dict[str, Recipe]:
    """The networks of the recipe that `cervix train` takes by default."""
    return members_of(RECIPES[0], CPU)


def short_model(cells: Cells, folder: Path, recipe: str | None = None) -> Path:
    """A model of a recipe or the default, barely trained: it predicts no faster or slower for that."""

    def for_one_epoch(*arguments: Any) -> tuple[dict[str, Recipe], list[int]]:
        members, outputs = suited(*arguments)
        return {name: replace(each, epochs=1, warmup_epochs=0) for name, each in members.items()}, outputs

    labels = write_labelled(cells, shuffled_rows(cells, SHORT_MODEL_CELLS), folder / "cells")
    with patch("cervix_utils.deploy.training.suited", for_one_epoch):
        pixel_size = cells.dataset.pixel_size
        deploy.train(folder / "cells", folder / "model", labels, recipe, folds=2, pixel_size=pixel_size)
    return folder / "model"


def passed_on(given: argparse.Namespace, *names: str) -> list[str]:
    """Those of a script's options that were given, as arguments for `cervix`."""
    return [f"--{name}={getattr(given, name)}" for name in names if getattr(given, name)]


def python(*arguments: object, **settings: Any) -> None:
    """Run a new Python to its end. What it prints is shown only if it fails."""
    command = [sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, **settings)
    if finished.returncode:
        raise SystemExit(f"Error: {' '.join(command)} failed.\n{finished.stderr}")


def cervix(*arguments: object, **settings: Any) -> None:
    python("-m", "cervix_utils", *arguments, **settings)


def machine() -> str:
    device = default_device()
    return f"{device_name(device)}, {joblib.cpu_count()} cores, {precision(torch.device(device))}."


@contextmanager
def scratch_engine() -> Iterator[Engine]:
    """An engine whose store and cache are empty, and are removed afterwards."""
    with TemporaryDirectory() as folder:
        os.environ |= {
            "CERVIX_CACHE": folder,
            "CERVIX_STORE": f"{folder}/store",
            "CERVIX_PROGRESS": os.devnull,
        }
        engine = Engine(Store(Path(folder, "store")))
        try:
            yield engine
        finally:
            engine.close()


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def report(rows: Iterable[dict], csv: Path | None) -> None:
    """Print the rows as a table. Those of a generator are also shown and saved as each one finishes."""
    finished = []
    for row in rows:
        finished.append(row)
        if isinstance(rows, Iterator):
            print(pd.DataFrame([row]).round(2).to_string(index=False, header=False), flush=True)
        if csv:
            with atomic(csv) as draft:
                pd.DataFrame(finished).round(2).to_csv(draft, index=False)
    print(pd.DataFrame(finished).round(2).to_string(index=False, na_rep=""))
