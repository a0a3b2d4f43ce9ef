"""Time what users wait for, on small and large inputs, and watch the memory of a long study."""

import argparse
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import psutil
from common import (
    cells_in,
    cervix,
    machine,
    options,
    python,
    report,
    sample,
    scratch_engine,
    seconds,
    shuffled_rows,
    write_labelled,
)

from cervix_utils.data.datasets.cric import official_marks
from cervix_utils.data.splits import Split
from cervix_utils.deploy.comparing.fold_tables import folds, list_tests
from cervix_utils.engine.scheduler import Engine
from cervix_utils.files import PROJECT, cache_folder
from cervix_utils.profiles import QUICK
from cervix_utils.training.runs import Run

FEW = 50  # cells in a small input

Waits = Iterator[tuple[str, Callable[[], object]]]  # each is timed before the next is prepared


def starting(given: argparse.Namespace) -> Waits:
    python("-c", "import torch, timm")  # so that their files come from memory, and not from the disk
    yield "cervix --help", partial(cervix, "--help")
    yield "import cervix_utils", partial(python, "-c", "import cervix_utils")
    yield "import what a notebook needs", partial(python, "-c", "import cervix_utils.study")
    yield "import torch and timm", partial(python, "-c", "import torch, timm")
    for when in ("first", "later"):
        for name in ("herlev", "sipakmed"):
            yield f"{when} load of {name}", partial(cells_in, given.data, name)


def comparing(given: argparse.Namespace) -> Waits:
    """The smallest and the largest published test, with predictions of which every tenth is wrong."""
    home = cache_folder()
    tests = list_tests()
    for position in (tests["cells"].idxmin(), tests["cells"].idxmax()):
        test, count = tests["test"][position], tests["cells"][position]
        yield f"folds {test}, {count} cells", partial(cervix, "folds", test, "--csv", home / f"{test}.csv")
        cells = folds(test).query("fold >= 0").reset_index()
        labels = cells["label"].unique()
        another_label = cells["label"].map(dict(zip(labels, [*labels[1:], labels[0]], strict=True)))
        cells["prediction"] = cells["label"].where(cells.index % 10 != 0, another_label)
        predictions = home / f"{test}-predictions.csv"
        cells[["file", "prediction"]].to_csv(predictions, index=False)
        yield f"compare {test}", partial(cervix, "compare", test, predictions, "--out", home / test)


def with_crops(given: argparse.Namespace) -> Waits:
    home, sipakmed = cache_folder(), cells_in(given.data, "sipakmed")
    scale = ["--pixel-size", sipakmed.dataset.pixel_size]
    for count in (FEW, given.cells or len(sipakmed)):
        folder = home / f"crops-{count}"
        labels = ["--labels", write_labelled(sipakmed, shuffled_rows(sipakmed, count), folder)]
        predict = partial(cervix, "predict", given.model, *scale)
        if count == FEW:
            yield "predict, one file", partial(predict, folder / "0.bmp")
            yield f"predict --explain, {count} files", partial(predict, folder, "--explain", home / "maps")
        yield f"predict, {count} files", partial(predict, folder)
        yield f"data, {count} files", partial(cervix, "data", folder, *labels)
        evaluate = partial(cervix, "evaluate", given.model, "--data", folder, *labels, *scale)
        yield f"evaluate, {count} files", partial(evaluate, "--out", home / f"scores-{count}")


def with_marks(given: argparse.Namespace) -> Waits:
    """One of CRIC's fields, and all that are there."""
    pictures = [path for path in given.data.rglob("*") if path.suffix.lower() in (".png", ".jpg")]
    marks = official_marks()
    marks["file"] = marks["field"].map({path.stem.lower(): path.name for path in pictures})
    marks = marks.dropna(subset="file")[: given.cells]
    if marks.empty:
        raise SystemExit(f"Error: {given.data} has none of CRIC's fields. Leave marks out with --only.")
    for chosen in (marks[marks["file"] == marks["file"].iloc[0]], marks):
        names = set(chosen["file"])
        fields = [path for path in pictures if path.name in names]
        table = cache_folder() / "marks.csv"
        chosen[["file", "x", "y"]].to_csv(table, index=False)
        predict = partial(cervix, "predict", given.model, *fields, "--marks", table)
        yield f"predict --marks, {len(chosen)} cells in {len(fields)} fields", predict


def exporting(given: argparse.Namespace) -> Waits:
    yield "export", partial(cervix, "export", given.model, "--onnx", cache_folder() / "model.onnx")


def running(given: argparse.Namespace) -> Waits:
    """The notebooks, on whichever data sets are in the folder."""
    home = cache_folder()

    def writing_to(name: str) -> dict:
        variables = {"CERVIX_DATA": str(given.data), "CERVIX_OUT": str(home / name)}
        return os.environ | variables | {"CERVIX_STORE": str(home / "quick-store")}

    quick = partial(cervix, "run", "--profile", "quick")
    yield "quick, from an empty store", partial(quick, env=writing_to("quick"))
    yield "quick again", partial(quick, env=writing_to("quick"))
    yield "quick, all stored, new output folder", partial(quick, env=writing_to("again"))
    notebook = PROJECT / "notebooks" / "04_grid_search.py"
    yield "notebook 04 as a script, all stored", partial(python, notebook, env=writing_to("again"))
    yield "run --from-results", partial(cervix, "run", "--from-results", env=writing_to("published"))


GROUPS = {
    "start": starting,
    "compare": comparing,
    "crops": with_crops,
    "marks": with_marks,
    "export": exporting,
    "notebooks": running,
}
SLOW = ("notebooks", "memory")  # only when asked for


def memory(engine: Engine, given: argparse.Namespace) -> Iterator[dict]:
    """Of this process and its workers."""
    cells, recipe = sample(cells_in(given.data, "herlev"), 80), replace(QUICK.paper_a, epochs=1)
    own = psutil.Process()
    for count in (30, 300):
        engine.complete([Run(cells, 2, Split("cell", 5), 0, recipe, seed) for seed in range(count)])
        held = sum(process.memory_info().rss for process in [own, *own.children(recursive=True)])
        yield {"name": f"memory after {count} runs", "value": held / 1e6, "unit": "MB"}


def rows(engine: Engine, given: argparse.Namespace) -> Iterator[dict]:
    for group in given.only:
        if group == "memory":
            yield from memory(engine, given)
            continue
        for name, work in GROUPS[group](given):
            yield {"name": name, "value": seconds(work), "unit": "s"}


def main() -> None:
    parser = options(__doc__)
    usual = [name for name in GROUPS if name not in SLOW]
    parser.add_argument("--only", nargs="+", choices=[*usual, *SLOW], default=usual)
    parser.add_argument("--model", default="ready", help="a model that answers normal or abnormal")
    parser.add_argument("--cells", type=int, help="in a large input; default: all of SIPaKMeD, or of CRIC")
    given = parser.parse_args()
    if given.cells is not None and given.cells <= FEW:
        parser.error(f"--cells is over {FEW}")
    print(machine())
    with scratch_engine() as engine:
        report(rows(engine, given), given.csv)


if __name__ == "__main__":
    main()
