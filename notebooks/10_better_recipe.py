# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 10 · A better recipe
#
# Both papers stretch every crop to one size, which hides the size of the nucleus: the first thing that a
# cytologist looks at. Notebook 09 also found a model that leans on the stain. So we give the same small ViT three
# views of a cell, train it for longer, and average the answers. This recipe, `ours`, needs nothing but a plain
# image at prediction time. We then cut its cost, which gives `fast`, the default of `cervix train`.
#
# **You will learn** to change one thing at a time, to report a recipe on splits that did not choose it, and to
# test whether a gain comes from where you think it does.
#
# **Run time** on two cores: about 9 minutes under `quick`, or 4 without SIPaKMeD.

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
from dataclasses import asdict, replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.ticker import LogLocator

import cervix_utils as cu
from cervix_utils import Split, Study, Window, accuracy, difference, every_fold, outcomes, plots, say

study = Study(profile, "10_better_recipe")
herlev, sipakmed = study.cells("herlev"), study.optional_cells("sipakmed")
paper_a, ours, folds = study.profile.paper_a, study.profile.ours, study.profile.folds
colour, window = ours["colour"], ours["colour"].window

# %% [markdown]
# ## The recipe
# Ours is three networks of the same small ViT, whose logits are averaged. Here is every setting in which one
# of them differs from paper A's recipe. `help(cu.Recipe)` explains each.

# %%
recipes = {"paper A": paper_a} | ours
settings = pd.DataFrame({name: asdict(recipe) for name, recipe in recipes.items()})
settings.loc["window"] = [f"{r.window.width:g} µm" if r.window else "none" for r in recipes.values()]
settings.loc["augment"] = [", ".join(recipe.augment) for recipe in recipes.values()]
settings = settings.map(str).rename_axis("setting")
differing = settings[settings.nunique(axis=1) > 1]
study.table("better_recipe", differing, "Paper A's recipe, and our three networks.", herlev)

# %% [markdown]
# ## What the model sees
# We find the nucleus as the darkest blob near the crop's middle, and cut a window around it at a fixed scale.
# The scale shrinks towards the window's edge, like a fisheye lens, so that most of the cell still fits. Two of our
# networks see this window. The third sees the whole crop, stretched as in paper A.
#
# Herlev's crops differ in size, so only in the window can their nuclei be compared. The published figure shows
# CRIC's cells, which are all cut at one size, around a mark on the nucleus.

# %%
shown = herlev if herlev.has_pixels else plots.cric_sample()


def views():
    rows = {"the whole crop": [], "the window": []}
    pixel_size, centred = shown.dataset.pixel_size, shown.dataset.centred
    for cell, label in shown.manifest.groupby("label", sort=False).nth(3)["label"].items():
        pixels, title = shown.image(cell), label.replace("_", " ")
        rows["the whole crop"].append((ours["whole"].view(pixels, pixel_size), title))
        rows["the window"].append((colour.view(pixels, pixel_size, centred=centred), title))
    return rows


caption = "One cell of each class, as our networks see it." + plots.credit(shown, herlev)
study.figure("better_views", plots.gallery(shown, views, in_place_of=herlev), caption, shown)

# %% [markdown]
# A fixed scale needs the size of a pixel. Herlev's is published: 0.201 µm. SIPaKMeD's is not, and matching it to
# Herlev's classes would spoil the test of transfer. So we use SIPaKMeD alone, and take a mature squamous cell
# to be about 55 µm across.

# %%
if sipakmed:
    squamous = sipakmed.manifest.query("label == 'superficial-intermediate'")
    side = np.sqrt(squamous["width"] * squamous["height"]).median()
    say(
        f"Their median crop is {side:.0f} px: {55 / side:.3f} µm a pixel. We use {sipakmed.dataset.pixel_size}."
    )

# %% [markdown]
# ## From paper A's recipe to ours
# We chose the recipe on development splits, with another seed and three folds, and then froze it.
# `docs/recipe.md` describes that search. The splits below played no part in it, but **the search saw the same
# cells**, so these figures may still be a little high.
#
# Each step adds to the one before, and its name lists all that it changes. From the first on, the network
# learns all seven classes, and we sum its probabilities to two.

# %%
changes = {
    "seven half-balanced classes, no smoothing": {"class_weights": None, "balance": 0.5, "smoothing": 0},
    f"a fixed-scale window of {colour.size} px": {
        "window": Window(window.width * 4 / 3),
        "size": colour.size,
    },
    "centred on the nucleus": {"window": Window(window.width * 4 / 3, on_nucleus=True)},
    "a larger centre and a shrinking periphery": {"window": window},
    "turns and colour jitter": {"augment": colour.augment},
}
steps, recipe = {}, paper_a
for name, change in changes.items():
    recipe = replace(recipe, **change)
    steps[name] = recipe
ablation = study.cross_validate(herlev, {"paper A": paper_a})
ablation |= study.cross_validate(herlev, steps, classes=7)

# %% [markdown]
# The next step is the rest of the colour network's training, which changes several settings at once. To see
# it apart from the averaging over views, we score that network once more on a single view.

# %%
by_cell = Split("cell", folds)
final_runs = {name: every_fold(herlev, 7, by_cell, recipe, keep=["weights"]) for name, recipe in ours.items()}
final = study.compute(final_runs)
training = "more epochs and warm-up, cosine schedule, rate, weight decay, drop path, normalisation"
ablation |= study.compute({training: [cu.Rescore(run, views=1) for run in final_runs["colour"]]})
ablation[f"{colour.views} views"] = final["colour"]
ablation["a second, grey network"] = final["colour"] + final["grey"]
ablation["a third, on the whole crop"] = final["colour"] + final["grey"] + final["whole"]

# %%
rows, gains = {}, {}
baseline = previous = outcomes(ablation["paper A"])
baseline_cost = sum(result.run.cost for result in ablation["paper A"])
for name, results in ablation.items():
    predictions = outcomes(results, classes=2)
    rows[name] = accuracy(predictions).columns("accuracy")
    if name != "paper A":
        gains[name] = difference(predictions, baseline)
        rows[name] |= difference(predictions, previous).columns("step")
        rows[name] |= accuracy(outcomes(results)).columns("seven")
    rows[name]["cost"] = sum(result.run.cost for result in results) / baseline_cost
    previous = predictions

# %%
table = pd.DataFrame(rows.values(), pd.Index(rows, name="adding"))
show = {"adding": "step", "accuracy": "two classes", "step": "gain", "seven": "seven classes", "cost": "cost"}
caption = (
    "Accuracy on Herlev by cell, in percent with 95% intervals. The gain is over the row above. "
    "The cost is the work of training (network × pixels × epochs), as a multiple of paper A's."
)
study.table("better_ablation", table, caption, ablation, show)
figure = plots.intervals(gains, "gain over paper A (points)", line=0)
study.figure("better_ablation_plot", figure, "The gain so far, after each step. Paired, with 95% intervals.")

# %% [markdown]
# The grey network sees no colour, and each image at the same brightness and contrast. It trains on blurred and
# sharpened copies too. A split by cell cannot show what it is for, as there the stain gives the slide away. Watch
# it when whole batches are held out.
#
# ## Against both papers
# Each test is a data set, a task, a split, and how often that split is drawn. One recipe serves both data
# sets, and only the pixel size differs.

# %%
tests = {
    "Herlev by cell": (herlev, 2, by_cell, study.profile.split_seeds),
    "Herlev, 7 classes": (herlev, 7, by_cell, study.profile.split_seeds),
    "Herlev by batch": (herlev, 2, Split("batch", folds), 1),
    "Herlev, B's split": (
        herlev,
        2,
        Split("holdout"),
        study.profile.for_b_task("herlev2").b_splits("herlev"),
    ),
}
if sipakmed:
    tests["SIPaKMeD by parent"] = (sipakmed, 5, Split("parent", folds), 1)
    tests["SIPaKMeD, B's split"] = (sipakmed, 5, Split("holdout"), 1)

# %% [markdown]
# Our networks always learn a data set's own classes. Paper A's recipe learns the task, and has class weights
# only for two classes.

# %%
runs = {}
for test, (cells, classes, split, splits) in tests.items():
    keep = ["weights"] if split.by == "parent" else []  # for the transfer below
    all_classes = len(cells.dataset.classes)
    for name, recipe in ours.items():
        runs[test, name] = every_fold(cells, all_classes, split, recipe, splits=splits, keep=keep)
    recipe = paper_a if classes == 2 else replace(paper_a, class_weights=None)
    runs[test, "paper A"] = every_fold(cells, classes, split, recipe, splits=splits, keep=keep)
results = study.compute(runs)

# %% [markdown]
# On its own split, paper B's whole method runs too. These are the results of notebook 06.

# %%
for test, (cells, classes, split, splits) in tests.items():
    if split.by == "holdout":
        method = {(test, "paper B"): study.profile.for_b_task(f"{cells.name}{classes}").paper_b}
        results |= study.cross_validate(cells, method, split=split, classes=classes, splits=splits)

# %% [markdown]
# For transfer, the models of SIPaKMeD score all of Herlev, which neither trained them nor set their scale.

# %%
scored_on = {test: (cells, classes, split.by) for test, (cells, classes, split, _) in tests.items()}
if sipakmed:
    scored_on["transfer"] = (herlev, 2, "transfer")
    for name in recipes:
        jobs = [cu.Transfer(run, herlev) for run in runs["SIPaKMeD by parent", name]]
        results |= study.compute({("transfer", name): jobs})

# %%
MODELS = ("ours", *ours, "paper A", "paper B")
predictions, rows = {}, {}
for test, (_, classes, _) in scored_on.items():
    results[test, "ours"] = results[test, "colour"] + results[test, "grey"] + results[test, "whole"]
    rows[test] = {}
    for model in MODELS:
        if (test, model) in results:
            predictions[test, model] = outcomes(results[test, model], classes)
            rows[test] |= accuracy(predictions[test, model], balanced=test == "transfer").columns(model)
scores = pd.DataFrame(rows.values(), pd.Index(rows, name="task"))
scores["splits"] = [predictions[test, "ours"]["seed"].nunique() for test in scored_on]

# %%
show = {
    "task": "test",
    "ours": "our recipe",
    "paper A": "paper A's",
    "paper B": "paper B's",
    "splits": "splits",
}
caption = "Accuracy in percent, with 95% intervals. For transfer it is the balanced accuracy."
study.table("better_results", scores, caption, results, show)
for test, (cells, classes, split) in scored_on.items():
    source = sipakmed if test == "transfer" else None
    for model, recipe in {"ours": "ours", "paper A": "paper_a"}.items():
        study.headline(cells, classes, split, recipe, predictions[test, model], results[test, model], source)

# %% [markdown]
# Two intervals may overlap although one method is right on nearly every cell on which the other is. A paired
# test looks at just those cells that differ.

# %%
gains = {}
for test, model in predictions:
    if model in ("paper A", "paper B") and test != "transfer":
        gains[f"{test}, against {model}"] = difference(predictions[test, "ours"], predictions[test, model])
table = pd.DataFrame([gain.columns("gain") for gain in gains.values()], pd.Index(gains, name="comparison"))
study.table("better_paired", table, "Our gain in accuracy, in points with 95% intervals.", results)
figure = plots.intervals(gains, "our gain in accuracy (points)", line=0)
study.figure("better_paired_plot", figure, "Against the papers' recipes, with 95% intervals.", results)
ahead = sum(gain.low > 0 for gain in gains.values())
behind = sum(gain.high < 0 for gain in gains.values())
say(
    f"Our recipe is clearly ahead in {ahead} of these {len(gains)} comparisons, and clearly behind in {behind}."
)

# %% [markdown]
# ## What does each network bring?
# If colour gains by cell and loses by batch, it is knowledge of the slide, and not of the disease.

# %%
table = scores.filter(regex="^(ours|colour|grey|whole)")
show = {"task": "test", "colour": "colour window", "grey": "grey window", "whole": "whole crop"}
study.table("better_networks", table, "Each of our networks alone, measured as above.", results, show)
for test in ("Herlev by cell", "Herlev by batch"):
    over_grey = difference(predictions[test, "colour"], predictions[test, "grey"])
    over_whole = difference(predictions[test, "colour"], predictions[test, "whole"])
    say(
        f"**{test}:** the colour window gains {over_grey} points over the grey, and {over_whole} over the crop."
    )

# %% [markdown]
# ## How much does a lighter recipe lose?
# Three whole networks take long on a laptop. The recipe `fast` keeps only the first half of each one's blocks,
# and scores one view. It varies the stain of the colour window more, and on a large set it trains for fewer
# epochs. Here it takes the same tests as `ours` and, if CRIC is at hand, one fold of its fields.
#
# Its settings were compared on the development splits too. But **it is the third recipe to take these tests**:
# two with only two networks lost over a point here. So its figures may be a little high.

# %%
cric = study.optional_cells("cric")
jobs = {}
for test, (cells, _, split, splits) in tests.items():
    all_classes = len(cells.dataset.classes)
    jobs[test, "fast"] = []
    for recipe in study.profile.networks("fast", cells).values():
        jobs[test, "fast"] += every_fold(cells, all_classes, split, recipe, splits=splits)
if cric:
    scored_on["CRIC, one fold by field"] = (cric, 2, "field")
    for model in ("ours", "fast"):
        networks = study.profile.networks(model, cric).values()
        jobs["CRIC, one fold by field", model] = [
            cu.Run(cric, 6, Split("field", folds), 0, recipe) for recipe in networks
        ]
results |= study.compute(jobs)

# %%
rows = {}
for test, (cells, classes, split) in scored_on.items():
    if test == "transfer":
        continue
    of_fast = outcomes(results[test, "fast"], classes)
    of_ours = outcomes(results[test, "ours"], classes)
    measures = {test: False}
    if split in ("batch", "field"):  # there, accuracy can hide the errors on the smaller class
        measures[f"{test}, balanced"] = True
    for name, balanced in measures.items():
        rows[name] = accuracy(of_fast, balanced).columns("fast")
        rows[name] |= accuracy(of_ours, balanced).columns("ours")
        rows[name] |= difference(of_fast, of_ours, balanced=balanced).columns("change")
    if test in tests:
        study.headline(cells, classes, split, "fast", of_fast, results[test, "fast"])

# %%
table = pd.DataFrame(rows.values(), pd.Index(rows, name="test"))
caption = "The accuracy of our two recipes, and what changes with the fast one. Percent, with 95% intervals."
compared = [found for (_, model), found in results.items() if model in ("fast", "ours")]
study.table("better_fast", table, caption, compared)

# %%
by_cell_change = table.loc["Herlev by cell", "change"]
by_batch_change = table.loc["Herlev by batch, balanced", "change"]
say(
    "We had decided beforehand that a default may lose at most one point of accuracy, and should lose no "
    f"balanced accuracy on unseen batches. On Herlev, `fast` changes the first by **{by_cell_change:+.1f}** "
    f"points, and the second by **{by_batch_change:+.1f}**."
)

# %% [markdown]
# All four methods have run on paper B's splits, so there we can set accuracy against the work of training.
# The best method would lie at the top left.

# %%
labels = {"paper A": "paper A's recipe", "paper B": "paper B's method", "fast": "fast", "ours": "ours"}
on_b_split = {test: classes for test, (_, classes, split) in scored_on.items() if split == "holdout"}


def work_of(found):
    """Each network counts once, however many swarms were run on it."""
    return sum(run.cost for run in {result.run for result in found})


points = {}
for test, classes in on_b_split.items():
    for model in labels:
        found = results[test, model]
        cost = work_of(found) / work_of(results[test, "paper A"])
        points[test, model] = cost, accuracy(outcomes(found, classes))

# %%
figure, axes = plots.panels({test: test for test in on_b_split}, height=3.2)
for test, ax in axes.items():
    for model, marker in zip(labels, "osD^", strict=True):
        cost, (value, low, high) = points[test, model]
        ax.errorbar(cost, value, [[value - low], [high - value]], fmt=marker, label=labels[model])
    ax.set(xscale="log", xlabel="work of training, as a multiple of paper A's", ylabel="accuracy (%)")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set_major_formatter("{x:g}")
ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
caption = "Accuracy, with 95% intervals, against the work of training (network × pixels × epochs)."
sources = [results[test, model] for test, model in points]
study.figure("better_accuracy_against_cost", figure, caption, sources)

# %% [markdown]
# ## Is it the nucleus, or the padding?
# A small crop does not fill the window, and most small crops are abnormal. So the padding alone is a clue. We
# train the colour network on nothing but the crop's outline, and then on cells that are all cut to a small
# rectangle of random size. That takes the clue away, and with it much of the cytoplasm.

# %%
borders = {
    "the outline only": replace(colour, window=replace(window, border="only")),
    "random borders": replace(colour, window=replace(window, border="random")),
    "our window": colour,
}
controls = study.cross_validate(herlev, borders, classes=7)
rows = {}
for name, found in controls.items():
    rows[name] = accuracy(outcomes(found, 2)).columns("accuracy")
    rows[name] |= difference(outcomes(found, 2), baseline).columns("less_A")
table = pd.DataFrame(rows.values(), pd.Index(rows, name="the network sees"))
show = {"the network sees": "the network sees", "accuracy": "accuracy", "less_A": "gain over paper A"}
caption = "Controls for the padding, on Herlev by cell. Percent, with 95% intervals."
study.table("better_padding", table, caption, controls, show)

# %%
gain = difference(outcomes(controls["random borders"], 2), baseline)
say(
    f"The outline alone scores {accuracy(outcomes(controls['the outline only'], 2))}, where always answering "
    f'"abnormal" scores {100 * herlev.labels(2).mean():.1f}. With random borders, the gain over paper A is '
    f"{gain}: the colour network's gain {gain.sign('does not need', 'depends on', 'may depend on')} the padding. "
    "The third network sees none."
)

# %% [markdown]
# ## The price: a model tied to its microscope
# We resize the held-out cells, as another objective would, and either tell the model the new pixel size or not.

# %%
all_runs = final_runs["colour"] + final_runs["grey"] + final_runs["whole"]
jobs = {}
for zoom in (0.5, 2.0):
    for known in (False, True):
        jobs[zoom, known] = [cu.Rescore(run, colour.views, zoom, known) for run in all_runs]
resized = study.compute(jobs)

# %%
usual, rows = outcomes(ablation["a third, on the whole crop"], 2), []
for (zoom, known), found in resized.items():
    row = {"magnification": f"× {zoom:g}", "pixel_size": "given" if known else "not given"}
    row |= accuracy(outcomes(found, 2)).columns("accuracy")
    rows.append(row | difference(outcomes(found, 2), usual).columns("change"))
caption = (
    "Herlev by cell at another magnification, and the change from the usual one. Percent, with 95% intervals."
)
study.table("better_magnification", pd.DataFrame(rows), caption, resized)

# %% [markdown]
# ## Which cells are still wrong?

# %%
wrong, sources = {}, []
for test in ("Herlev by cell", "Herlev, 7 classes", "Herlev by batch", "transfer"):
    if test in scored_on:
        right = predictions[test, "ours"].groupby("original_class")["correct"].mean()
        wrong[test.replace(" ", "\n", 1)] = 100 * (1 - right)
        sources.append(results[test, "ours"])
wrong = pd.DataFrame(wrong).loc[list(herlev.dataset.classes)]
figure, ax = plt.subplots(figsize=(7, 3.4))
sns.heatmap(wrong, annot=True, fmt=".0f", cmap="Reds", vmin=0, vmax=100, cbar=False, ax=ax).set(ylabel="")
ax.tick_params(rotation=0)
caption = "The share of each Herlev class that our three networks call wrongly, in %."
study.figure("better_errors", figure, caption, sources)
study.finish()

# %% [markdown]
# ## Exercises
# 1. Swap two steps in `changes`. Does a step's gain depend on what came before it?
# 2. Your laboratory stains differently from Herlev's. Which row of the main table is nearest to your case, and
#    which network would you trust?
# 3. Give `Rescore` magnifications of 0.8 and 1.25. How exactly must you know your pixel size?
