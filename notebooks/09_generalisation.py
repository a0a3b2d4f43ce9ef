# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 09 · Will it work on other slides?
#
# Both papers score a model on cells whose close relatives trained it. A clinic would bring new slides, with
# another stain and another microscope. Neither paper tests that.
#
# **You will learn** how to find leakage and shortcuts, and what a model's probabilities and thresholds are
# worth. Notebook 12 goes on to other laboratories.
#
# **Run time** on two cores: about 3 minutes under `quick`, or 1 without SIPaKMeD.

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

profile = os.environ.get("CERVIX_PROFILE", "quick")  # or "published", "cpu", "paper", "smoke"

# %%
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import cervix_utils as cu
from cervix_utils import Split, Study, accuracy, difference, every_fold, outcomes, plots, say

study = Study(profile, "09_generalisation")
herlev, sipakmed = study.cells("herlev"), study.optional_cells("sipakmed")
data_sets = [cells for cells in (herlev, sipakmed) if cells]
recipe, folds = study.profile.paper_a, study.profile.folds

# %% [markdown]
# ## Leakage: what if relatives stay together?
# We train paper A's recipe again, with whole groups held out: a Herlev *field* or *batch*, or a SIPaKMeD
# *parent* image. Fields and batches are our inference from file names, so we add two controls.
#
# - **Random groups** have the sizes and classes of the batches, but random members. Holding out large groups
#   unbalances the folds, and this shows what that alone costs.
# - **Grey images** take away the stain's colour, though not its darkness or the focus.

# %%
grey = replace(recipe, grey=True)
plans = {
    "Herlev by cell": (herlev, "cell", recipe),
    "Herlev by field": (herlev, "field", recipe),
    "Herlev by batch": (herlev, "batch", recipe),
    "Herlev by random groups": (herlev, "random groups", recipe),
    "grey Herlev by cell": (herlev, "cell", grey),
    "grey Herlev by batch": (herlev, "batch", grey),
}
if sipakmed:
    plans["SIPaKMeD by cell"] = (sipakmed, "cell", recipe)
    plans["SIPaKMeD by parent"] = (sipakmed, "parent", recipe)

# %%
runs = {}
for name, (cells, by, used) in plans.items():
    runs[name] = every_fold(cells, 2, Split(by, folds), used)
results = study.compute(runs)
scored = {name: outcomes(results[name]) for name in plans}

# %% [markdown]
# *Balanced* accuracy is the mean of the two classes' recalls, so always answering "abnormal" gets 50%. The
# interval of a difference must hold both for other batches and for other trainings, which is a hard test: with
# few folds, a drop that falls on one or two of them is not called clear, however large.


# %%
def both_accuracies(predictions):
    plain, balanced = accuracy(predictions), accuracy(predictions, balanced=True)
    return plain.columns("accuracy") | balanced.columns("balanced")


rows, changes = [], {}
for name, (cells, by, used) in plans.items():
    row = {"split": name} | both_accuracies(scored[name])
    if by != "cell":
        by_cell = scored[name.replace(by, "cell")]
        changes[name] = difference(scored[name], by_cell)
        row |= changes[name].columns("less_by_cell")
    rows.append(row)
    if used == recipe and by != "random groups":
        study.headline(cells, 2, by, "paper_a", scored[name], results[name])

# %%
show = {"split": "split", "accuracy": "accuracy", "balanced": "balanced accuracy", "less_by_cell": "change"}
caption = (
    "One recipe under several splits. Percent, with 95% intervals over batches or parents. "
    "The change is in accuracy, from the split by cell of the same images."
)
study.table("leakage", pd.DataFrame(rows), caption, show=show)
figure = plots.intervals(changes, "accuracy less that of the split by cell (points)", line=0)
study.figure("leakage_plot", figure, "What holding out whole groups costs. Paired, with 95% intervals.")

# %%
real = difference(scored["Herlev by batch"], scored["Herlev by random groups"])
say(
    f"Holding out batches changes Herlev's accuracy by **{changes['Herlev by batch']}** points, and holding "
    f"out random groups by {changes['Herlev by random groups']}. Batches less random groups is {real}: real "
    f"batches are {real.sign('easier', 'clearly harder', 'not clearly harder')}. "
    f"In grey, holding out batches changes it by {changes['grey Herlev by batch']}."
)

# %% [markdown]
# ## Which cells go wrong?
# The network learns two classes, but each cell also has one of its data set's original classes.

# %%
figure, axes = plt.subplots(len(data_sets), 1, figsize=(7.5, 3.1 * len(data_sets)), squeeze=False)
for ax, cells in zip(axes.flat, data_sets, strict=True):
    title = cells.dataset.title
    splits = {name.replace(f"{title} ", ""): scored[name] for name in plans if title in name}
    plots.errors_by_class(splits, cells.dataset.classes, ax)
    ax.set_title(title)
study.figure("errors_by_class_plot", figure, "The share of each original class that is called wrongly, in %.")

# %% [markdown]
# For Herlev, here are the counts, and the number of batches over which each class is spread.


# %%
def count_errors(predictions, by):
    wrong = ~predictions["correct"]
    return wrong.groupby(predictions[by]).sum()


on_herlev = {name: results[name] for name in plans if "Herlev" in name}
classes = herlev.manifest.groupby("label", sort=False)
errors = classes.agg(cells=("name", "size"), batches=("batch", "nunique")).rename_axis("original_class")
for name in on_herlev:
    errors[name] = count_errors(scored[name], "original_class")

show = {"original_class": "class", "cells": "cells", "batches": "batches"}
show |= {f"Herlev by {by}": f"errors by {by}" for by in ("cell", "batch", "random groups")}
caption = "Herlev cells that the two-class model gets wrong under three splits, by original class."
study.table("errors_by_class", errors, caption, on_herlev, show)

# %% [markdown]
# Few batches hold the worst class, so one odd batch could explain it all. We look at each, and at how many
# cells of that class its model still had to learn from.

# %%
error_rates = errors["Herlev by batch"] / errors["cells"]
worst = error_rates.idxmax()
of_worst = {name: scored[name].query("original_class == @worst") for name in on_herlev}
batches = of_worst["Herlev by batch"].groupby("group").agg(cells=("cell", "size"), fold=("fold", "first"))
held_out = batches.groupby("fold")["cells"].transform("sum")
batches["left_in_training"] = batches["cells"].sum() - held_out
for name in ("Herlev by cell", "Herlev by batch", "Herlev by random groups", "grey Herlev by batch"):
    split = name.replace("Herlev ", "")
    batches[f"errors, {split}"] = count_errors(of_worst[name], "group")

# %%
show = {"batch": "batch", "cells": "cells", "left_in_training": "left in training"}
show |= {f"errors, by {by}": f"errors by {by}" for by in ("cell", "batch", "random groups")}
caption = f"The batches that hold {worst} cells, and how many such cells still train when each is held out."
study.table("errors_by_batch", batches.rename_axis("batch"), caption, on_herlev, show)

# %%
counts = errors.loc[worst]
is_worse = batches["errors, by batch"] > batches["errors, by random groups"]
drop = difference(of_worst["Herlev by batch"], of_worst["Herlev by random groups"])
normal_cells = scored["Herlev by cell"].query("label == 0")
say(
    f"By batch, {counts['Herlev by batch']} of the {counts['cells']} **{worst}** cells are called wrongly, "
    f"against {counts['Herlev by cell']} by cell, although at least {batches['left_in_training'].min()} stayed "
    f"in training. Errors are higher than under random groups in {is_worse.sum()} of its {len(batches)} "
    f"batches, and its accuracy changes by {drop} points. Only {normal_cells['group'].nunique()} batches hold "
    "normal cells at all, which limits what any test on Herlev can show."
)

# %% [markdown]
# ## Shortcuts: how far without looking at the cell?
# If a few numbers that no cytologist would trust score well, a network may be using them too. Each held-out
# cell takes the vote of its 15 nearest training cells by those numbers. The *background* is what Herlev's masks
# mark as neither nucleus nor cytoplasm: we use the mean and spread of its colour.

# %%
colours = study.compute({cells.name: [cu.Colours(cells)] for cells in data_sets})


def clues_of(cells):
    (measured,) = colours[cells.name]
    clues = {"crop size": np.log(cells.manifest[["width", "height"]])}
    clues["mean colour"] = measured.table.filter(like="mean")
    if cells.has_masks:
        clues["background"] = measured.table.filter(like="background")
    return clues


# %%
votes = {}
for cells in data_sets:
    title = cells.dataset.title
    for by in ("cell", cells.dataset.widest_group):
        network = scored[f"{title} by {by}"]
        votes[title, by, "always abnormal"] = network.assign(correct=network["label"] == 1)
        for clue, values in clues_of(cells).items():
            votes[title, by, clue] = cu.neighbours_vote(cells, values, Split(by, folds), neighbours=15)
        votes[title, by, "the ViT"] = network

# %%
rows = []
for (title, by, clue), vote in votes.items():
    row = {"data_set": title, "split": by, "clue": clue} | both_accuracies(vote)
    gap = difference(vote, votes[title, by, "the ViT"])
    rows.append(row | gap.columns("less_the_vit"))
show = {"data_set": "data set", "split": "split by", "clue": "clue", "accuracy": "accuracy"}
show |= {"balanced": "balanced accuracy", "less_the_vit": "gap"}
caption = "What simple clues achieve. Percent, with 95% intervals. The gap is in accuracy, to the ViT's."
study.table("shortcuts", pd.DataFrame(rows), caption, results, show)

# %% [markdown]
# Compare each clue with always answering "abnormal". A clue that works by cell but not by batch marks the slide,
# and not the disease. Crop size is partly real: normal squamous cells are larger.

# %% [markdown]
# ## Calibration: does 80% mean 80%?
# Label smoothing pulls probabilities towards the middle, and class weights shift them. *Platt scaling* undoes
# both with a slope and an offset, which we fit for each fold on the other folds' predictions.

# %%
names = ("Herlev by cell", "Herlev by batch", "SIPaKMeD by cell", "SIPaKMeD by parent")
main = {name: results[name] for name in names if name in results}
versions = {name: {"as trained": scored[name], "scaled": cu.recalibrate(scored[name])} for name in main}

figure, axes = plt.subplots(1, len(main), figsize=(1 + 2.3 * len(main), 3.1), sharey=True)
for ax, name in zip(axes, main, strict=True):
    ax.plot([0, 1], [0, 1], "--", color="0.5", linewidth=1)
    for version, predictions in versions[name].items():
        bands = cu.reliability(predictions).query("cells >= 10")
        error = np.sqrt(0.25 / bands["cells"])
        ax.errorbar(bands["predicted"], bands["observed"], error, marker=".", elinewidth=0.6, label=version)
    ax.set(title=name, xlabel="predicted probability", ylim=(-0.03, 1.03))
axes[0].set_ylabel("share that is abnormal")
axes[0].legend()
caption = "Reliability. Bars are ± 1/(2√n), for the n ≥ 10 cells of a band."
study.figure("calibration_plot", figure, caption, main)

# %% [markdown]
# Probabilities that mean what they say lie on the diagonal. The *calibration error* is the mean distance from
# it. The *Brier score* is the mean squared error of the probabilities, so it counts wrong answers too.

# %%
rows = []
for name in main:
    for version, predictions in versions[name].items():
        row = {"split": name, "version": version}
        row["calibration_error"] = cu.calibration_error(predictions)
        row["brier"] = cu.brier_score(predictions)
        rows.append(row)
show = {"split": "split", "version": "probabilities"}
show |= {"calibration_error": "calibration error", "brier": "Brier score"}
caption = "Calibration error and Brier score, × 100; lower is better."
study.table("calibration", pd.DataFrame(rows), caption, main, show)

# %% [markdown]
# ## What does a safe threshold cost?
# Screening must miss few abnormal cells. We lower the threshold until it catches 95% or 99% of them on the
# *other* folds, then apply it to the held-out one. The sensitivity reached there may fall short of the aim.

# %%
rows, cleared = [], {}
for name in main:
    for aim in (95, 99):
        predictions = cu.at_sensitivity(scored[name], aim / 100)
        caught = accuracy(predictions.query("label == 1"))
        cleared[name, aim] = accuracy(predictions.query("label == 0"))
        row = {"split": name, "aim": aim} | caught.columns("sensitivity")
        rows.append(row | cleared[name, aim].columns("specificity"))
screening = pd.DataFrame(rows).set_index(["split", "aim"])

# %%
caption = (
    "The sensitivity that is aimed at, the one that is reached, and the specificity that is left. "
    "Percent, with 95% intervals."
)
study.table("screening_thresholds", screening, caption, main)
say(
    f"Aiming at 99% sensitivity clears {cleared['Herlev by cell', 99]} percent of Herlev's normal cells when "
    f"split by cell, and {cleared['Herlev by batch', 99]} when split by batch."
)
study.finish()

# %% [markdown]
# ## Exercises
# 1. Give the splits another seed: `Split(by, folds, seed=1)`. How much of the drop by batch is the luck of
#    which batches share a fold?
# 2. Add `"colour"` to the recipe's `augment`. Does colour jitter close the gap?
# 3. If 1 cell in 100 on a real slide is abnormal, what share of the flagged cells are false alarms?
