"""One of our recipes against fastai's `fine_tune`: the time to its accuracy, and the final accuracy.

Both learn normal from abnormal on the same CRIC crops, and are scored on crops of other fields. Install
fastai first: pip install '.[benchmarks]'.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import (
    cells_in,
    cervix,
    machine,
    options,
    passed_on,
    report,
    scratch_engine,
    seconds,
    shuffled_rows,
    write_labelled,
)

from cervix_utils.data.cells import Cells
from cervix_utils.data.collect import collect
from cervix_utils.data.splits import Split
from cervix_utils.deploy import predict
from cervix_utils.engine.scheduler import Engine
from cervix_utils.files import cache_folder, read_json
from cervix_utils.stats.statistics import accuracy, difference
from cervix_utils.training.catalogue import pretrained_file
from cervix_utils.training.recipes import Recipe
from cervix_utils.training.results import Result, outcome_rows, outcomes
from cervix_utils.training.runs import Run

BACKBONES = {  # with the side of their images
    "resnet18.tv_in1k": 96,
    "convnext_atto.d2_in1k": 96,
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": 128,
}
BATCH = 32
SHORTER_EPOCHS = (1, 2, 3, 5, 8, 12, 18)
HALVES = Split("group", 2)
WHAT_IS_TIMED = """\
fastai: building the learner and `fine_tune`, with reading and augmenting the files. On a CPU it computes in
  float32, as it has no other way there. Its best backbone is chosen by the held-out accuracy, which favours
  it, and the time of the other two is not counted.
ours, networks: cutting the pictures, and one training of each network of the recipe, with no calibration.
  Each number of epochs is a whole schedule of its own. The first to reach both fastai's accuracy and its
  balanced accuracy is found on the held-out cells, which favours us.
ours, command: all of `cervix train`: loading its libraries, checking the files, cross-validating, the final
  training, calibration and the report. The other rows leave out the loading of libraries.
Only the rows of our networks include scoring the held-out cells."""


@dataclass
class Trial:
    """A model's time to train, and a row for each held-out cell that says whether it was right."""

    name: str
    seconds: float
    outcomes: pd.DataFrame

    @property
    def accuracy(self) -> float:
        return accuracy(self.outcomes).value

    @property
    def balanced_accuracy(self) -> float:
        return 100 * self.outcomes.groupby("label")["correct"].mean().mean()

    def reaches(self, other: "Trial") -> bool:
        """In balanced accuracy too, or always answering the larger class might do."""
        return self.accuracy >= other.accuracy and self.balanced_accuracy >= other.balanced_accuracy

    def row(self) -> dict:
        scores = accuracy(self.outcomes).columns("accuracy") | {"balanced_accuracy": self.balanced_accuracy}
        return {"name": self.name, "seconds": self.seconds} | scores


class Task:
    """Crops as a user would have them: a folder to train on, and one from other fields to score."""

    def __init__(self, cric: Cells, training_cells: int) -> None:
        home = cache_folder()
        self.pixel_size = cric.dataset.pixel_size
        labels = write_labelled(cric, shuffled_rows(cric, min(2 * training_cells, len(cric))), home / "all")
        self.cells = collect(home / "all", labels, None, self.pixel_size).cells
        self.train, self.test, _ = HALVES.parts(self.cells, 0)
        self.training_folder, self.held_out_folder = home / "training", home / "held-out"
        self.training_labels = write_labelled(self.cells, self.train, self.training_folder)
        write_labelled(self.cells, self.test, self.held_out_folder)
        self.held_out_files = [self.held_out_folder / f"{number}.bmp" for number in range(len(self.test))]

    def trial(self, name: str, wait: float, answers: list[str]) -> Trial:
        """From the name of a class for each held-out cell. No answer counts as a wrong one."""
        names, truth = self.cells.class_names(2), self.cells.labels(2)[self.test]
        pairs = zip(answers, truth, strict=True)
        predicted = [names.index(answer) if answer in names else 1 - label for answer, label in pairs]
        return Trial(name, wait, outcome_rows(self.cells, 2, self.test, np.array(predicted)))


def with_fastai(task: Task, backbone: str, size: int, epochs: int) -> Trial:
    from fastai.vision import all as fastai

    fastai.set_seed(0)
    table = pd.read_csv(task.training_labels).assign(is_valid=False)
    table = pd.concat([table, table[:2].assign(is_valid=True)])  # it needs some; two take no time to score
    network = {"pretrained_cfg_overlay": {"file": str(pretrained_file(backbone)), "custom_load": False}}
    if backbone.startswith("vit_"):
        network["img_size"] = size
    learners = []

    def train() -> None:
        loaders = fastai.ImageDataLoaders.from_df(
            table,
            task.training_folder,
            valid_col="is_valid",
            bs=BATCH,
            item_tfms=fastai.Resize(size),
            batch_tfms=fastai.aug_transforms(flip_vert=True),
            num_workers=4 if torch.cuda.is_available() else 0,  # on a CPU they would take the network's cores
        )
        learner = fastai.vision_learner(loaders, backbone, **network)
        if torch.cuda.is_available():
            learner.to_fp16()
        with learner.no_bar(), learner.no_logging():
            learner.fine_tune(epochs)
        learners.append(learner)

    wait = seconds(train)
    (learner,) = learners
    with learner.no_bar():
        probabilities, _ = learner.get_preds(dl=learner.dls.test_dl(task.held_out_files))
    answers = [learner.dls.vocab[index] for index in probabilities.argmax(dim=1).tolist()]
    return task.trial(f"fastai, {backbone.partition('.')[0]}, {size} px", wait, answers)


def with_our_command(task: Task, model: Path, extra: list[str]) -> Trial:
    cells = ["--data", task.training_folder, "--labels", task.training_labels]
    wait = seconds(partial(cervix, "train", *cells, "--pixel-size", task.pixel_size, "--out", model, *extra))
    answers = predict(model, task.held_out_files, pixel_size=task.pixel_size)
    return task.trial("ours, command", wait, answers["prediction"].tolist())


def with_our_networks(task: Task, engine: Engine, recipes: list[Recipe]) -> Trial:
    runs = [Run(task.cells, 2, HALVES, 0, recipe) for recipe in recipes]
    for recipe in recipes:
        recipe.images_file(task.cells).unlink(missing_ok=True)  # each training cuts its pictures anew
    wait = seconds(partial(engine.complete, runs))
    results = map(Result, runs, engine.complete(runs))
    return Trial(f"ours, networks, {recipes[0].epochs} epochs", wait, outcomes(results))


def shortened(recipe: Recipe, epochs: int) -> Recipe:
    return replace(recipe, epochs=epochs, warmup_epochs=round(recipe.warmup_epochs * epochs / recipe.epochs))


def rows(engine: Engine, given: argparse.Namespace) -> Iterator[dict]:
    task = Task(cells_in(given.data, "cric"), given.cells)
    largest_class = 100 * np.bincount(task.cells.labels(2)[task.test]).max() / len(task.test)
    print(f"{len(task.train):,} cells train, and {len(task.test):,} of other fields are held out.")
    print(f"Always answering the larger class scores {largest_class:.1f}%.", WHAT_IS_TIMED, sep="\n")

    theirs = []
    for backbone, size in BACKBONES.items():
        theirs.append(with_fastai(task, backbone, size, given.epochs))
        yield theirs[-1].row()
    best = max(theirs, key=lambda trial: trial.accuracy)

    def against_best(trial: Trial) -> dict:
        gain = difference(trial.outcomes, best.outcomes).columns("gain")
        return trial.row() | gain | {"share_of_fastais_time": trial.seconds / best.seconds}

    model = cache_folder() / "model"
    yield against_best(with_our_command(task, model, passed_on(given, "recipe", "profile")))

    recipes = [Recipe.from_json(values) for values in read_json(model / "model.json")["members"].values()]
    engine.hardware()  # the workers load their libraries
    whole = with_our_networks(task, engine, recipes)
    yield against_best(whole)

    first = whole if whole.reaches(best) else None
    for epochs in SHORTER_EPOCHS:
        if epochs >= recipes[0].epochs:
            break
        trial = with_our_networks(task, engine, [shortened(recipe, epochs) for recipe in recipes])
        yield against_best(trial)
        if trial.reaches(best):
            first = trial
            break
    print(f"The best of fastai is '{best.name}': {best.accuracy:.1f}% in {best.seconds:.0f} s.")
    if first:
        share = first.seconds / best.seconds
        print(f"The first to reach that is '{first.name}', in {share:.0%} of its time.")
    else:
        print("None of our schedules reaches that.")


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--cells", type=int, default=1000, help="about so many train, and as many are scored")
    parser.add_argument("--epochs", type=int, default=10, help="fastai's, after one for its head alone")
    parser.add_argument("--recipe", help="for our train, in place of its default")
    parser.add_argument("--profile", help="for our train, such as smoke to try this script out")
    given = parser.parse_args()
    print(machine())
    with scratch_engine() as engine:
        report(rows(engine, given), given.csv)


if __name__ == "__main__":
    main()
