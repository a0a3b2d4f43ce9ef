# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 07 · Where does the model look?
#
# *Grad-CAM* draws a map of the parts of an image that spoke for a model's answer. Both papers show such maps
# for a few cells, and read them as attention to the nucleus. Herlev has a *mask* that outlines every nucleus,
# so we can measure that on every held-out cell.
#
# **You will learn** how Grad-CAM works on a ViT, and how to test an explanation against baselines.
#
# **Regenerates** A Figures 5 and 6, and B Figure 8. **Run time** on two cores: about 2 minutes under `quick`.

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
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import cervix_utils as cu
from cervix_utils import Explain, Split, Study, difference, every_fold, grouped_mean, outcomes, plots, say

study = Study(profile, "07_gradcam")
herlev, sipakmed = study.cells("herlev"), study.optional_cells("sipakmed")
recipe = study.profile.paper_a_large
runs = every_fold(herlev, 2, Split("cell", study.profile.folds), recipe, keep=["weights"])

# %% [markdown]
# ## How Grad-CAM works
# Pick a layer. It holds an activation $A_{pk}$ for each patch $p$ and channel $k$. The gradient of a class's
# score, averaged over patches, says how much each channel speaks for that class. The map adds up the channels
# with those weights and keeps what is positive:
#
# $$\text{map}_p = \max\Big(0, \sum_k \overline{\frac{\partial\,\text{score}}{\partial A_{\cdot k}}}\; A_{pk}\Big)$$
#
# Paper A §3.5 names the last block's output as the layer. Does any gradient reach the patches there?

# %%
(gradients,) = study.compute({"layers": [cu.LayerGradients(runs[0])]})["layers"]
show = {"layer": "layer", "largest_patch_gradient": "largest gradient on a patch"}
caption = "Gradients at the layers of the last block, in their order."
study.table("gradcam_layers", gradients.table, caption, show=show)

largest = gradients.table.set_index("layer")["largest_patch_gradient"]
reached = largest.index[largest > 0]
study.finding("a_gradcam_layer", float("output" in reached))
say(f"Layers with any gradient on the patches: **{', '.join(reached) or 'none'}**.")

# %% [markdown]
# The head reads only the class token. After the last attention step, a patch can no longer reach it, and its
# gradient is exactly zero. The paper's maps must come from an earlier point. We use `norm1`, the layer that
# normalises the tokens just before that step.
#
# ## Maps for every held-out cell
# Each cell is explained by the model that did not train on it, for the class that this model predicts. We
# also try HiResCAM, a variant that does not average the gradient over patches, and two baselines that know
# nothing: a blob in the centre of the image, and Grad-CAM on a ViT with random weights.

# %%
methods = ["GradCAM", "HiResCAM", "centred blob", "random weights"]
deleted = (0.05, 0.1, 0.2, 0.4)  # for the deletion test below
jobs = {}
for method in methods:
    jobs[method] = [Explain(run, method, deleted) for run in runs]
explained = study.compute(jobs)
measured = {method: cu.map_measurements(results) for method, results in explained.items()}

# %% [markdown]
# Each method now has a table with a row for each cell. Before we use its numbers, we look at a few maps, as
# paper A does. Herlev's cells may not be redistributed, so we also train paper A's recipe on one fold of
# CRIC, whose licence lets us show its cells. Those maps are stored with the results, at one value for each
# patch.

# %%
cric, on_cric = study.optional_cells("cric"), None
if cric:
    cric_recipe = replace(recipe, epochs=study.profile.paper_a_on(cric).epochs)
    cric_run = cu.Run(cric, 2, Split("field", 5), 0, cric_recipe, keep={"weights"})
    on_cric = study.compute({"CRIC": [Explain(cric_run, small_maps=True)]})["CRIC"]
    balanced = cu.accuracy(outcomes(on_cric), balanced=True)
    say(f"On CRIC's held-out fields, this network's balanced accuracy is {balanced} percent.")

# %% [markdown]
# A cell's *outcome* is the model's answer, where positive means abnormal, and whether that is true. The cells are
# drawn at random within each outcome, and never picked for their looks.


# %%
def with_outcome(rows):
    answer = rows["prediction"].map({0: "negative", 1: "positive"})
    truth = rows["correct"].map({True: "true", False: "false"})
    return rows.assign(outcome=truth + " " + answer)


def pictures(results, rows, count=4):
    shuffled = rows.sample(frac=1, random_state=0)
    return cu.map_pictures(results, shuffled, study.kept, count)


def by_outcome(results, names):
    rows = with_outcome(outcomes(results))
    return {name: pictures(results, rows[rows["outcome"] == name]) for name in names}


# %%
def show_maps(name, caption, results, rows_of, paper=""):
    """Show the maps of `results` or, if their cells have no pixels here, the same figure for CRIC."""
    meant = shown = results[0].run.cells
    if on_cric and not meant.has_pixels:
        results, shown = on_cric, plots.cric_sample()
    figure = plots.gallery(shown, lambda: rows_of(results), in_place_of=meant)
    study.figure(name, figure, f"{caption} Bright is high.{plots.credit(shown, meant, paper)}", results)


# %%
abnormal, normal = ["true positive", "false negative"], ["false positive", "true negative"]
how = "They are drawn at random within each outcome."
caption = f"A Figure 5: Grad-CAM on abnormal cells, found and missed. {how}"
show_maps(
    "a_figure5_gradcam_abnormal", caption, explained["GradCAM"], partial(by_outcome, names=abnormal), "A"
)
caption = f"A Figure 6: Grad-CAM on normal cells, flagged and cleared. {how}"
show_maps("a_figure6_gradcam_normal", caption, explained["GradCAM"], partial(by_outcome, names=normal), "A")
if cric and herlev.has_pixels:  # otherwise CRIC's maps stand above
    caption = f"Grad-CAM on CRIC's held-out cells. {how}"
    show_maps("gradcam_cric", caption, on_cric, partial(by_outcome, names=abnormal + normal))

# %% [markdown]
# ## Is the map on the nucleus?
# In a handful of pictures, anyone finds what they expect. So we count. A map that is spread evenly puts as much
# of itself in the nucleus as the nucleus has of the area; only the *excess* shows a preference. And nuclei
# tend to lie in the middle of a crop, so the centred blob is the baseline to beat.

# %%
cam = with_outcome(measured["GradCAM"])
show = {
    "cells": "cells",
    "nucleus_area": "nucleus's area",
    "share_in_nucleus": "map in the nucleus",
    "excess": "excess",
    "peak_in_nucleus": "peak in the nucleus",
}
key = "Percent, with 95% intervals. The excess is the map's share less the area. An empty map counts as even."
if herlev.has_masks:
    table = cu.nucleus_table(measured.items(), "method")
    caption = f"Maps against the nucleus. {key}"
    study.table("gradcam_by_method", table, caption, explained, {"method": "method"} | show)
else:
    say("**Left out:** this copy of Herlev has no masks. The official archive has them.")

# %%
if herlev.has_masks:
    excess = grouped_mean(cam["share_in_nucleus"] - cam["nucleus_area"], cam["group"])
    over_blob = difference(cam, measured["centred blob"], of="share_in_nucleus")
    peaks = grouped_mean(cam["peak_in_nucleus"], cam["group"])
    study.finding("a_nucleus", excess, explained)
    say(
        f"Grad-CAM {excess.sign('favours', 'avoids', 'does not clearly favour')} the nucleus: its excess is "
        f"{excess} points. It is {over_blob.sign('more', 'less', 'not clearly more')} on the nucleus than the "
        f"centred blob, at {over_blob} points. Its peak lies there in {peaks} percent of cells."
    )

# %% [markdown]
# Does that depend on the kind of cell, or on whether the model is right? Paper A gives *focus scores* near 1
# for true positives. Those rest on regions that were drawn on a few examples. The regions are not published,
# so our shares neither confirm nor refute those scores.

# %%
if herlev.has_masks:
    table = cu.nucleus_table(cam.groupby("original_class", sort=False), "class")
    study.table("gradcam_by_class", table, f"Grad-CAM by class. {key}", explained, {"class": "class"} | show)

    table = cu.nucleus_table(cam.groupby("outcome"), "outcome")
    caption = f"Grad-CAM by outcome, where positive means abnormal. {key}"
    study.table("gradcam_by_outcome", table, caption, explained, {"outcome": "outcome"} | show)

    hits = cam[cam["outcome"] == "true positive"]
    if len(hits):
        study.finding("a_focus", grouped_mean(hits["share_in_nucleus"], hits["group"]), explained)

# %% [markdown]
# A mean over all cells shows where a method looks whatever the cell. Compare each with the nuclei themselves.

# %%
means = {}
if herlev.has_masks:
    means["nucleus masks"] = cu.mean_maps(explained["GradCAM"], of="nucleus")
for method, results in explained.items():
    means[method] = cu.mean_maps(results)
figure = plots.heat_maps(means, herlev.class_names(2), "mean value")
study.figure("gradcam_mean_maps", figure, "The mean map over all held-out cells of each class.", explained)

# %% [markdown]
# ## Does the map show what the model uses?
# That is a different question from whether it shows the nucleus. To test it, we paint over the *hottest*
# pixels, where the map is highest, with the cell's mean colour. If they mattered, the model's confidence in
# its answer falls fast.

# %%
after_deletion = [f"deleted_{share:g}" for share in deleted]
painted = 100 * np.array([0, *deleted])
figure, ax = plt.subplots()
for method, rows in measured.items():
    curve = [grouped_mean(rows[column], rows["group"]) for column in ["confidence", *after_deletion]]
    mean, low, high = np.transpose(curve)
    ax.plot(painted, mean, "o-", label=method)
    ax.fill_between(painted, low, high, alpha=0.12)
ax.set(xlabel="hottest pixels painted over (%)", ylabel="probability of the first answer (%)")
ax.legend()
study.figure("gradcam_deletion", figure, "Deletion curves, with 95% intervals. Lower is better.", explained)

# %% [markdown]
# To test the gap between two curves, we take each cell's mean over the deletions, and pair the cells.

# %%
for rows in measured.values():
    rows["left"] = rows[after_deletion].mean(axis=1)
gaps, scores = {}, []
for method, rows in measured.items():
    gaps[method] = difference(rows, measured["random weights"], of="left")
    row = {"method": method, "mean_probability": 100 * rows["left"].mean()}
    scores.append(row | gaps[method].columns("less_random_weights"))

# %%
show = {"method": "method", "mean_probability": "probability left", "less_random_weights": "gap"}
caption = "The curves' means, in percent. The gap is to the map of random weights, with its 95% interval."
study.table("gradcam_deletion_scores", pd.DataFrame(scores), caption, explained, show)
hurts = gaps["GradCAM"].sign("less than", "more than", "neither clearly more nor less than")
say(
    f"Deleting by Grad-CAM hurts the model {hurts} deleting by the map of an untrained network: the "
    f"probability that is left differs by {gaps['GradCAM']} points. Painted images are unlike any in "
    "training, so this is evidence, not proof."
)

# %% [markdown]
# ## Paper B's maps
# No gradient passes through a swarm or an SVM, so these maps explain the ViT of SIPaKMeD's five classes with
# its own head. The published notebook shows CRIC's cells instead, with the maps of the two-class network
# above.


# %%
def by_class(results):
    classes = outcomes(results).groupby("original_class", sort=False)
    return {name: pictures(results, rows, 3) for name, rows in classes}


if sipakmed:
    backbone = study.profile.for_b_task("sipakmed5").paper_b.backbone
    run = cu.Run(sipakmed, classes=5, split=Split("holdout"), fold=0, recipe=backbone)
    results = study.compute({"B": [Explain(run)]})["B"]
    caption = "B Figure 8: Grad-CAM on test cells, drawn at random within each class."
    show_maps("b_figure8_gradcam", caption, results, by_class, "B")
study.finish()

# %% [markdown]
# ## Exercises
# 1. Add `"LayerCAM"` to `methods`. Do the methods agree with each other more than with the blob?
# 2. Change `random_state` in `pictures` a few times. Could you pick four cells to support either conclusion?
# 3. A map has one value for each 16-pixel patch. What is the most that it could put inside a small nucleus?
