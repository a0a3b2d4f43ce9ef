# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 13 · Your turn
#
# This is a template for a paper of your own. Name your cells below, and it runs both papers' studies on them.
# Then it tests a method of yours against both, on the same folds. It shows none of the papers' figures, since
# those belong to the papers' cells.
#
# **You will learn** how to read your own cells, how to split them so that no patient is on both sides, and how
# to show that a new method is better, or that it is not.
#
# **Run time** on two cores, for a thousand cells: about as long as notebooks 02 to 07 together.

# %% cellView="form" jupyter={"source_hidden": true}
# @title On Colab, say where the project is. Anywhere else, this cell does nothing.
SOURCE = ""  # @param {type: "string", placeholder: "a git URL, an uploaded zip, or a folder on Drive"}
KEEP_ON_DRIVE = False  # @param {type: "boolean"}

import sys

if "google.colab" in sys.modules:
    import subprocess
    import zipfile
    from pathlib import Path

    from google.colab import drive

    source = SOURCE.strip().removeprefix("git+")
    if "drive/" in source:
        drive.mount("/content/drive")
    url = f"git+{source}" if "://" in source else Path(source).absolute().as_uri()
    if zipfile.is_zipfile(source) and zipfile.Path(source, "__MACOSX/").exists():  # zipped on a Mac
        url += "#subdirectory=" + zipfile.ZipFile(source).namelist()[0]
    pip = subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", url], capture_output=True)
    if pip.returncode:
        raise ValueError(f"Set SOURCE to the project's git URL, zip or folder.\n{pip.stderr.decode()}")
    from cervix_utils import colab

    colab.set_up(KEEP_ON_DRIVE)

# %% tags=["parameters"]
import os

profile = os.environ.get("CERVIX_PROFILE", "quick")  # or "cpu", "paper", "smoke"

# A public set ("herlev", "sipakmed" or "cric"), a folder or an archive, or a labels file beside its images.
data = os.environ.get("CERVIX_CELLS", "herlev")
pixel_size = None  # in micrometres; marks in fields need it, unless the images state it

# %%
import itertools
from dataclasses import replace

import matplotlib.pyplot as plt
import pandas as pd

import cervix_utils as cu
from cervix_utils import Split, Study, accuracy, difference, outcomes, plots, say

study = Study(profile, "13_your_turn")
plt.rcParams["text.parse_math"] = False  # a $ in the name of a class is no formula

# %% [markdown]
# ## Your cells
# A path is read as `cervix train` reads it, and `help(study.cells)` lists the options, such as `labels` for a
# file that lies elsewhere and `merge` to join labels. If the classes can be merged in several ways, as a
# public set's can, we take the way with the fewest. Look at the cells first: if one class is cropped or
# stained differently, a model can learn that and not the biology.

# %%
cells = study.cells(data, pixel_size=pixel_size)
classes = min(cells.dataset.tasks)
names = cells.class_names(classes)
listed = pd.DataFrame(
    {"class": pd.Categorical.from_codes(cells.labels(classes), names), "group": cells.groups()}
)


# %%
def drawn(rows, count):
    """A few rows, at random. Pictures are never picked for their looks."""
    return rows.sample(min(count, len(rows)), random_state=0)


samples = {}
for name, rows in listed.groupby("class", observed=True):
    samples[name] = [(cells.image(cell), f"cell {cell}") for cell in drawn(rows, 6).index]
study.figure("your_cells", plots.gallery(cells, lambda: samples), "A random sample of each class.", cells)

# %% [markdown]
# ## The split
# Cells of one patient, slide or field resemble each other. If a *group* lies on both sides of a split, a model
# scores by recognising the group, as notebook 09 shows. So each fold holds out whole groups. Check that every
# class has several: a class with one group is never in training when it is scored.

# %%
folds = min(study.profile.folds, listed["group"].nunique())
split = Split(cells.dataset.widest_group, max(folds, 2))

census = listed.groupby("class", observed=True)["group"].agg(cells="size", groups="nunique")
for fold in range(split.folds):
    held_out = listed.iloc[split.parts(cells, fold).test]
    census[f"fold {fold}"] = held_out["class"].value_counts()
census = census.rename(index={name: f"({label}) {name}" for label, name in enumerate(names)})
caption = "Each class with its label, its cells and groups, and the cells that each fold holds out."
study.table("your_folds", census, caption)

# %% [markdown]
# Every study below takes the same two steps: train some methods on these folds, and tabulate them. We judge by
# *balanced accuracy*, the mean of the classes' recalls, which a large class cannot dominate.


# %%
def predictions_of(methods, seeds=1):
    """Each method's answers for the held-out cells. One whose loss overflowed has none, and is named."""
    predictions = {}
    for name, results in study.cross_validate(cells, methods, seeds, split, classes=classes).items():
        try:
            predictions[name] = outcomes(results)
        except cu.CervixError as error:
            say(f"**Left out:** {name}. {error}")
    return predictions


# %%
def tabulate(file, predictions, control, caption, source=None):
    """Show each method's scores, and its gain over the control, paired cell by cell."""
    table = []
    for name, rows in predictions.items():
        row = {"method": name} | accuracy(rows).columns("accuracy")
        row |= accuracy(rows, balanced=True).columns("balanced_accuracy")
        if name != control:
            row |= difference(rows, predictions[control], balanced=True).columns("gain")
        table.append(row)
    show = {"method": "method", "accuracy": "accuracy", "balanced_accuracy": "balanced", "gain": "gain"}
    key = f'Percent, with 95% intervals by group. The gain is in balanced accuracy, over "{control}".'
    study.table(file, pd.DataFrame(table), f"{caption} {key}", source, show)


# %% [markdown]
# ## Paper A's studies
# Each varies one thing around the paper's final recipe. Its class weights are a pair for normal and abnormal
# cells, so for other classes we let each class count alike.

# %%
final = study.profile.paper_a
if names != ["normal", "abnormal"]:
    final = replace(final, class_weights=None, balance=1)

runs = cu.every_fold(cells, classes, split, final, keep=["weights"])  # Grad-CAM will need the networks
score = accuracy(outcomes(study.compute({"final": runs})["final"]), balanced=True)
say(f"Its balanced accuracy on your cells is {score} percent, where chance gives {100 / classes:.1f}.")

# %% [markdown]
# Which augmentation helps? An interval of the gain that crosses zero leaves the question open.

# %%
augmentations = [(), ("flip",), ("colour",), ("affine",), ("flip", "colour", "affine")]
recipes = {" + ".join(augment) or "none": replace(final, augment=augment) for augment in augmentations}
tabulate("your_augmentation", predictions_of(recipes), "none", "Augmentations.")

# %% [markdown]
# Do class weights help? With $C$ classes, one that has $N_c$ of the $N$ cells weighs $N / (C N_c)$, raised to
# the power `balance`.

# %%
powers = {"no weights": 0, "half way": 0.5, "all classes alike": 1}
recipes = {name: replace(final, class_weights=None, balance=power) for name, power in powers.items()}
tabulate("your_class_weights", predictions_of(recipes), "no weights", "Class weights.")

# %% [markdown]
# Would another batch, rate or length be better? The best score of a grid flatters its winner, as notebook 04
# shows. So the *other* folds choose a recipe for each fold, and that is the row to report.

# %%
recipes = {}
for batch, rate, epochs in itertools.product((16, 32, 64), (1e-4, 5e-4, 1e-3), study.profile.epochs):
    name = f"batch {batch}, rate {rate:g}, {epochs} epochs"
    recipes[name] = replace(final, batch=batch, rate=rate, epochs=epochs)
grid = predictions_of(recipes)


def winner_on(folds):
    scores = {name: accuracy(rows[rows["fold"].isin(folds)], balanced=True) for name, rows in grid.items()}
    return max(scores, key=lambda name: scores[name].value)


# %%
all_folds = set(range(split.folds))
chosen = []
for fold in all_folds:
    rows = grid[winner_on(all_folds - {fold})]
    chosen.append(rows[rows["fold"] == fold])

winner = winner_on(all_folds)
ways = predictions_of({"paper A's settings": final})
ways["chosen by the other folds"] = pd.concat(chosen)
ways[f"chosen by the scored cells: {winner}"] = grid[winner]
tabulate("your_grid", ways, "paper A's settings", "The grid search. The last row is no held-out score.")

# %% [markdown]
# How much of a score is the luck of one training? We repeat the final recipe with other seeds.

# %%
seeds = study.profile.replications
paper_a = predictions_of({"paper A": final}, seeds)["paper A"]
by_seed = [accuracy(rows, balanced=True).value for _, rows in paper_a.groupby("seed")]
say(f"Over {seeds} seeds, the balanced accuracy runs from {min(by_seed):.1f} to {max(by_seed):.1f} percent.")

# %% [markdown]
# ## Paper B's pipeline
# Paper B fine-tunes a ViT, lets a swarm choose among the ViT's features, and fits an SVM to those. Two
# controls show what each step adds: the ViT's own head, and the SVM on all features.

# %%
method = study.profile.paper_b
backbones = study.compute({"ViT": method.runs(cells, classes, split)})["ViT"]
searches = study.compute({"swarms": method.searches([result.run for result in backbones])})["swarms"]
features = len(searches[0].table)
jobs = {
    "SVM on all features": [
        cu.Classify(result.run, range(features), "SVM", method.svm) for result in backbones
    ],
    "SVM on the swarm's features": method.classifiers(searches),
}
results = {"the ViT's own head": backbones} | study.compute(jobs)

# %%
steps = {name: outcomes(found) for name, found in results.items()}
paper_b = steps["SVM on the swarm's features"]
kept = pd.concat([search.table["kept"] for search in searches]).mean()
caption = f"Paper B's steps. The swarm keeps {kept:.0%} of the {features} features."
tabulate("your_paper_b", steps, "SVM on all features", caption, results)

# %% [markdown]
# ## Where does the model look?
# Each cell is explained by the model that did not train on it. Maps on a crop's edge or its background are a
# warning. Maps on the nucleus prove little, and notebook 07 shows how to measure them.

# %%
explained = study.compute({"maps": [cu.Explain(run) for run in runs]})["maps"]
maps = {}
for label, rows in outcomes(explained).groupby("label"):
    maps[names[label]] = cu.map_pictures(explained, drawn(rows, 3), study.kept)
caption = "Grad-CAM on held-out cells of each class, for the class that the model answers. Bright is high."
study.figure("your_gradcam", plots.gallery(cells, lambda: maps), caption, explained)

# %% [markdown]
# ## A method of your own
# A recipe's `model` can be a function that takes the number of classes and returns a PyTorch network. The
# network gets a batch of normalised RGB images, and returns a raw score, or *logit*, for each class. Replace
# this one with yours.
#
# A stored run is tied to the function's code, and to the code and values that the function uses. So if you
# edit it and run this cell again, the network is trained again. If you change nothing, the stored runs are
# used.

# %%
widths = (16, 32, 64)


def small_cnn(classes):
    from torch import nn

    layers = []
    for before, after in itertools.pairwise((3, *widths)):
        layers += [nn.Conv2d(before, after, 3, stride=2, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes))


# Random weights need a higher rate than pretrained ones.
my_recipe = replace(final, model=small_cnn, rate=3e-3)
mine = predictions_of({"mine": my_recipe}, seeds)["mine"]

# %% [markdown]
# Is it better than the papers' methods? All were scored on the same cells, so we compare them cell by cell.
# Two tests give luck two chances, and Holm's correction allows for that.

# %%
methods = {"paper A": paper_a, "paper B": paper_b, "mine": mine}
tabulate("your_method", methods, "paper A", "Your method beside the papers'.")

gains = {rival: difference(mine, methods[rival], balanced=True) for rival in ("paper A", "paper B")}
corrected = cu.holm([gain.p for gain in gains.values()])
for (rival, gain), p in zip(gains.items(), corrected, strict=True):
    say(f"Over {rival}, your method gains {gain} points; after the correction, p = {p:.2g}.")

# %%
figure = plots.intervals(gains, "balanced accuracy that your method gains over each (points)", line=0)
study.figure("your_gains", figure, "Paired differences, with 95% intervals by group, before the correction.")

# %% [markdown]
# A mean can hide a class that no method finds. Which cells go wrong?

# %%
figure, ax = plt.subplots(figsize=(6, 1.2 + 0.35 * len(cells.dataset.classes)))
plots.errors_by_class(methods, cells.dataset.classes, ax)
study.figure("your_errors", figure, "The share of each class that is called wrongly, in percent.")
study.finish()

# %% [markdown]
# Each idea that you try on these folds is one more chance for luck. Say in your paper how many you tried, or
# keep some groups apart until the end, for `cervix evaluate`. To test a method that was trained elsewhere
# against our published predictions, use `cervix folds` and `cervix compare`.
#
# ## Exercises
# 1. Score `final` with `Split("cell", split.folds)`. How much higher would your paper's figure have been?
# 2. Write a function that calls `small_cnn`, and puts dropout before its last layer. Does dropout help?
# 3. Which two classes does your method confuse most? Count the pairs of `label` and `prediction` in `mine`.
