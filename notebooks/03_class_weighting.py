# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 03 · What do class weights buy?
#
# Most Herlev cells are abnormal, so they dominate a loss in which every cell counts alike. *Class weights*
# make an error on the rare class cost more.
#
# **You will learn** why weights move a model's threshold, what that trades, and how to check which class a
# paper's precision and recall are about.
#
# **Regenerates** A Table 2. **Run time** on two cores: about a minute under `quick`.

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
from cervix_utils import Study, accuracy, difference, outcomes, papers, plots, say

study = Study(profile, "03_class_weighting")
herlev = study.cells("herlev")

# %% [markdown]
# ## The weights
# A class with $N_c$ of the $N$ training cells gets the weight $N / (2 N_c)$, so that both classes count
# equally in total. Paper A tries five *cases*, each of which multiplies these weights by a pair of factors
# (abnormal, normal). Case 4 is the paper's choice. The other pairs, and the control without weights, are
# ours.

# %%
cases = {
    "no weights": None,
    "case 1": (1, 1),
    "case 2": (0.85, 1.15),
    "case 3": (1.15, 0.85),
    "case 4": (0.7, 1.3),
    "case 5": (1.3, 0.7),
}
recipes = {name: replace(study.profile.paper_a, class_weights=pair) for name, pair in cases.items()}

# %% [markdown]
# Why should that change a prediction? Take a cell that is abnormal with probability $p$. Calling it normal
# costs $p\,w_\text{abnormal}$ on average, and calling it abnormal costs $(1-p)\,w_\text{normal}$. So the
# model learns to say "abnormal" only above $p = w_\text{normal} / (w_\text{normal} + w_\text{abnormal})$.
# That probability is its *threshold*.

# %%
weights = pd.DataFrame(1.0, index=list(recipes), columns=["weight_normal", "weight_abnormal"])
for name, recipe in recipes.items():
    if recipe.class_weights:
        weights.loc[name] = recipe.loss_weights(herlev.labels(2))
weights["threshold"] = weights["weight_normal"] / weights.sum(axis=1)
weights.round(2).set_axis(["weight of a normal cell", "of an abnormal cell", "threshold"], axis=1)

# %% [markdown]
# *Sensitivity* is the share of the abnormal cells that a model finds, and *specificity* is the share of the
# normal cells that it calls normal. A higher threshold should lower the first and raise the second. Does it?

# %%
results = study.cross_validate(herlev, recipes)
table = cu.summarise(cu.score_runs(results)).join(weights)

# %%
show = {
    "config": "weights",
    "accuracy": "accuracy",
    "paper_accuracy": "paper's accuracy",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "f1_normal": "F1",
    "auc": "AUC",
    "note": "note",
}
caption = (
    "A Table 2: class weights. Percent, as the mean ± 1.96 standard errors over folds. F1 is the normal "
    "class's. AUC is the chance that an abnormal cell gets a higher score than a normal one."
)
study.table("a_table2_class_weights", papers.beside(table, "a2"), caption, show=show)

# %%
ordered = table.sort_values("threshold")
rows = np.arange(len(ordered))
figure, ax = plt.subplots(figsize=(7, 1.4 + 0.35 * len(rows)))
for metric, kind, shift in (("sensitivity", "abnormal", 0.08), ("specificity", "normal", -0.08)):
    style = {"color": plots.CLASS_COLOURS[kind], "marker": "o", "label": f"{metric} ({kind} cells found)"}
    ax.errorbar(ordered[metric], rows + shift, xerr=ordered[f"{metric}_ci"], **style)
ax.set_yticks(rows, [f"{name}: {threshold:.2f}" for name, threshold in ordered["threshold"].items()])
ax.set(xlabel="cells found (%)", ylabel="weights, and their threshold")
figure.legend(loc="outside upper right", ncols=2, frameon=False)
caption = "What the weights trade. Bars are ± 1.96 standard errors over folds."
study.figure("class_weights_trade", figure, caption)

# %% [markdown]
# How much does the paper's choice trade? We compare it with no weights, cell by cell, within each class.

# %%
predictions = {name: outcomes(results[name]) for name in recipes}
case4, unweighted = predictions["case 4"], predictions["no weights"]
on_normal = difference(case4.query("label == 0"), unweighted.query("label == 0"))
on_abnormal = difference(case4.query("label == 1"), unweighted.query("label == 1"))
study.finding("a_case4", accuracy(case4))
say(f"Case 4 changes specificity by {on_normal} points, and sensitivity by {on_abnormal}.")

# %%
other_cases = pd.concat([predictions[name] for name in recipes if name not in ("case 4", "no weights")])
lead = cu.f1_difference(case4, other_cases)
study.finding("a_case4_best", lead)
say(
    f"Our highest F1 for the normal class is that of **{table['f1_normal'].idxmax()}**. The paper's is "
    f"case 4, which is {lead.sign('ahead of', 'behind', 'not clearly apart from')} the other cases here: "
    f"{lead} points."
)

# %% [markdown]
# The table's *AUC* measures only how well a model ranks abnormal cells above normal ones. No threshold
# affects it, so it shows whether the weights changed more than the threshold. In screening, a missed abnormal
# cell is the costly error, and a higher threshold can only miss more of them.
#
# ## Which class are the paper's figures about?
# Precision, recall and F1 are always about one class, called the *positive* class. The paper's text reads
# recall as the share of abnormal cells found, and we can check that. Recall, F1 and the size of the positive
# class fix the number of errors, and so the accuracy.

# %%
paper = papers.reported("a2").loc["case 4"]
recall, f1 = paper["recall_normal"], paper["f1_normal"]
check = pd.DataFrame(index=pd.Index(herlev.class_names(2), name="positive_class"))
check["cells"] = np.bincount(herlev.labels(2))
check["implied_accuracy"] = [cu.implied_accuracy(recall, f1, count, len(herlev)) for count in check["cells"]]
check["paper_accuracy"] = paper["accuracy"]
caption = "The accuracy that case 4's published recall and F1 imply, in percent."
study.table("a_positive_class", check, caption, source=[])

# %%
distance = (check["implied_accuracy"] - check["paper_accuracy"]).abs()
say(
    f"The published accuracy is closest to what follows if **{distance.idxmin()}** is the positive class. "
    "So our tables show the normal class's precision, recall and F1. Their CSV files have both classes'."
)
study.finding("a_positive_class", check.loc["abnormal", "implied_accuracy"], source=[])
study.finish()

# %% [markdown]
# ## Exercises
# 1. Add a case `(3, 0.3)`. Predict its sensitivity and specificity from the plot before you run it.
# 2. Take `unweighted`, and call a cell abnormal when its probability `p_1` is above case 4's threshold. How
#    close does that come to training with case 4's weights?
