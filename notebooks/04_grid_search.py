# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 04 · The grid search, and the winner's curse
#
# Paper A tries three batch sizes, three learning rates and three lengths of training, and keeps the best.
# Trying every combination in this way is a *grid search*, and each combination is a *configuration*.
#
# **You will learn** which of those settings matter, and why the best score of a search overstates its winner.
#
# **Regenerates** A Table 3. **Run time** on two cores: about 2 minutes under `quick`.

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
import itertools
from dataclasses import replace

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns

import cervix_utils as cu
from cervix_utils import Study, accuracy, difference, outcomes, papers, plots, say

study = Study(profile, "04_grid_search")
herlev, final = study.cells("herlev"), study.profile.paper_a

# %% [markdown]
# ## The grid
# The learning *rate* sets how far each step moves the weights, and the *batch* is the number of cells behind
# each step. The rate rises at first and then falls, in a way that does not depend on how long the run will
# last. So a short run is the exact start of a long one, and the engine needs to train only the longest runs.

# %%
batches = (16, 32, 64)
rates = (1e-4, 5e-4, 1e-3)
epochs = study.profile.epochs


def name_of(recipe):
    return f"B{recipe.batch} {recipe.rate:g} E{recipe.epochs}"


recipes = {}
for batch, rate, length in itertools.product(batches, rates, epochs):
    recipe = replace(final, batch=batch, rate=rate, epochs=length)
    recipes[name_of(recipe)] = recipe
results = study.cross_validate(herlev, recipes)

# %% [markdown]
# Which configuration wins? We rank them by the normal class's F1, and break ties by accuracy.

# %%
rank_by = ["f1_normal", "accuracy"]
scores = cu.score_runs(results)
rows = [{"batch": r.batch, "rate": r.rate, "epochs": r.epochs} for r in recipes.values()]
settings = pd.DataFrame(rows, pd.Index(recipes, name="config"))
table = settings.join(cu.summarise(scores)).sort_values(rank_by, ascending=False)
winner = table.index[0]

# %%
show = {name: name for name in ("batch", "rate", "epochs", "sensitivity", "specificity")}
show |= {"f1_normal": "F1", "accuracy": "accuracy", "paper_accuracy": "paper's accuracy", "note": "note"}
caption = (
    "A Table 3: the grid of batch sizes, rates and epochs. The best row is first, in bold. "
    "Percent, as the mean ± 1.96 standard errors over folds. F1 is the normal class's."
)
study.table("a_table3_grid", papers.beside(table, "a3"), caption, show=show, best=winner)

# %%
figure, (axes,) = plt.subplots(1, len(epochs), figsize=(2 + 2 * len(rates), 2.8), sharey=True, squeeze=False)
shades = {"vmin": table["accuracy"].min(), "vmax": table["accuracy"].max(), "cmap": "viridis", "cbar": False}
for ax, (length, part) in zip(axes, table.groupby("epochs"), strict=True):
    square = part.pivot(index="batch", columns="rate", values="accuracy")
    sns.heatmap(square.rename(columns="{:g}".format), annot=True, fmt=".1f", ax=ax, **shades)
    ax.set(title=f"after epoch {length}", xlabel="learning rate", ylabel="")
axes[0].set(ylabel="batch")
study.figure("grid_accuracy", figure, "Accuracy over the grid, in percent. Table 3 has the intervals.")

# %% [markdown]
# ## Which settings matter?
# Neighbouring squares differ by noise as much as by merit. We get clearer answers if we pool the
# configurations that share a setting, and compare the pools cell by cell. A configuration that *diverged*
# (its loss overflowed) has no predictions.

# %%
finished = table.dropna(subset="accuracy").index
predictions = {name: outcomes(results[name]) for name in finished}


def pooled(chosen):
    """The predictions of all configurations for which `chosen` is true."""
    return pd.concat([predictions[name] for name in settings.index[chosen] if name in finished])


# %%
lowest = settings["rate"] == min(rates)
batch_32 = settings["batch"] == 32
longest, shortest = settings["epochs"] == max(epochs), settings["epochs"] == min(epochs)

of_rate = difference(pooled(lowest), pooled(~lowest))
of_batch = difference(pooled(lowest & batch_32), pooled(lowest & ~batch_32))
of_epochs = difference(pooled(lowest & longest), pooled(lowest & shortest))
study.finding("a_rate", of_rate)
study.finding("a_batch", of_batch)
study.finding("a_epochs", of_epochs)

# %%
effects = {
    "the lowest rate, over the higher ones": of_rate,
    "at that rate, batch 32 over the others": of_batch,
    "at that rate, the longest over the shortest": of_epochs,
}
figure = plots.intervals(effects, "gain in accuracy (points)", line=0)
study.figure("grid_effects", figure, "Paired differences, with 95% intervals.")

# %% [markdown]
# ## The winner's curse
# Each score is merit plus luck, and picking the highest picks luck too. The scored cells chose the winner, so
# its score is no longer a held-out one. For a fairer figure, let the *other* folds choose, and score their
# choice on the fold that had no say.

# %%
by_fold = cu.mean_by(scores, "fold")
choices, fair = [], []
for fold in range(study.profile.folds):
    on_other_folds = by_fold.drop(fold, level="fold").groupby("config").mean()
    worst_to_best = on_other_folds.loc[finished].sort_values(rank_by)
    choice = worst_to_best.index[-1]
    choices.append(choice)
    fair.append(predictions[choice].query("fold == @fold"))

# %%
ways = {
    f"the winner, {winner}, chosen by the scored cells (the paper's way)": accuracy(predictions[winner]),
    "each fold's winner, chosen by the other folds": accuracy(pd.concat(fair)),
}
curse = pd.DataFrame([{"way": way} | estimate.columns("accuracy") for way, estimate in ways.items()])
caption = (
    "Two estimates of what the search achieves. Percent, with 95% intervals. "
    "The winner's name gives its batch (B), its rate and its epochs (E)."
)
study.table("grid_winners_curse", curse, caption, show={"way": "what is scored", "accuracy": "accuracy"})
study.finding("a_grid_best", accuracy(predictions[winner]))

# %%
rank = table.index.get_loc(name_of(final)) + 1
in_its_grid = papers.reported("a3")["accuracy"].max()
trained_again = papers.reported("a4")["cv_accuracy"].max()
say(
    f"Our winner is **{winner}**. The paper's settings, {name_of(final)} here, rank {rank} of {len(table)}. "
    f"The paper's own winner scored {in_its_grid}% in its grid and {trained_again}% when it was trained "
    "again. The curse could explain that."
)
if set(choices) == {winner}:
    say("Our two estimates agree, as the other folds always chose that winner. Its seed may still be lucky.")
study.finish()

# %% [markdown]
# ## Exercises
# 1. The paper's winner has the lowest rate of its grid. Add `5e-5` to `rates`. Is a still lower rate better?
# 2. Add `1e6` to `rates`, and read the table's `note` column. Why would it mislead to average only the folds
#    that survive?
# 3. Set `rank_by` to `["sensitivity"]`. Which configuration wins, and would you use it?
