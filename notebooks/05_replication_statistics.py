# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 05 · Replications, and what a p-value is worth
#
# Paper A trains its four best configurations again with new random numbers, which it calls *replications*. It
# then tests every pair of them, and finds that one pair differs, at p = 0.035.
#
# **You will learn** why a score on training cells means nothing, why repeated runs on the same cells make a
# t-test too eager, and how to correct for that and for testing many pairs.
#
# **Regenerates** A Tables 4–7 and Figure 4. **Run time** on two cores: about 3 minutes under `quick`.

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
import numpy as np
import pandas as pd
import seaborn as sns

import cervix_utils as cu
from cervix_utils import Split, Study, accuracy, difference, holm, outcomes, papers, say

study = Study(profile, "05_replication_statistics")
herlev, final = study.cells("herlev"), study.profile.paper_a

# %% [markdown]
# ## Train again, with new seeds
# A *seed* fixes a run's random numbers: the new head's first weights, the order of the cells, and the flips.
# The folds stay the same. "CV" is cross-validation. "App" is the paper's name for a model that is trained on
# all cells and scored on them too.

# %%
seeds = study.profile.replications
_, medium, long = study.profile.epochs  # 10 and 15 in the paper
KEY = f"B32_E{long} means batches of 32 cells for {long} epochs."

recipes = {}
for batch, epochs in [(16, long), (32, medium), (32, long), (64, long)]:
    recipes[f"B{batch}_E{epochs}"] = replace(final, batch=batch, epochs=epochs)
cv = study.cross_validate(herlev, recipes, seeds)
app = study.cross_validate(herlev, recipes, seeds, Split("all"))

# %% [markdown]
# How much does a score move from seed to seed?

# %%
cv_scores, app_scores = cu.score_runs(cv), cu.score_runs(app)
by_seed = {"cv": cu.mean_by(cv_scores, "seed"), "app": cu.mean_by(app_scores, "seed")}
table = pd.DataFrame()
for kind, means in by_seed.items():
    for metric in ("accuracy", "precision_normal", "recall_normal", "f1_normal"):
        values = means[metric].unstack(sort=False)  # a column for each seed
        table[f"{kind}_{metric}"] = values.mean(axis=1, skipna=False)
        table[f"{kind}_{metric}_sd"] = values.std(axis=1, skipna=False)

# %%
show = {
    "config": "configuration",
    "cv_accuracy": "CV accuracy",
    "cv_accuracy_sd": "its deviation",
    "paper_cv_accuracy": "paper's CV accuracy",
    "cv_f1_normal": "CV F1",
    "app_accuracy": "App accuracy",
    "app_f1_normal": "App F1",
}
caption = f"A Table 4: means over seeds, in percent. F1 is the normal class's. {KEY}"
study.table("a_table4_replications", papers.beside(table, "a4"), caption, show=show)

# %%
points = pd.concat({"CV (held out)": by_seed["cv"], "App (training cells)": by_seed["app"]}, names=["scored"])
figure, axes = plt.subplots(1, 2, figsize=(8, 1.4 + 0.45 * len(recipes)), sharey=True)
for ax, metric in zip(axes, ["accuracy", "f1_normal"], strict=True):
    shared = {"data": points.reset_index(), "x": metric, "y": "config", "hue": "scored", "ax": ax}
    sns.stripplot(**shared, jitter=False, alpha=0.4, legend=False)
    sns.pointplot(**shared, errorbar="sd", linestyle="none", marker="|", capsize=0.3, legend=ax is axes[1])
axes[0].set(xlabel="accuracy (%)", ylabel="batch (B) and epochs (E)")
axes[1].set(xlabel="F1 of the normal class (%)")
axes[1].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
study.figure("a_figure4_replications", figure, "A Figure 4: a dot for each seed, with the mean ± deviation.")

# %% [markdown]
# ## Three things to check in a reported score
# 1. **App** rewards learning the cells by heart. The paper says so too.
# 2. **Stopping at the epoch with the lowest held-out loss** lets the scored cells choose, so the score is no
#    longer a held-out one. That can flatter it, but need not: the lowest loss is not the highest accuracy.
#    The paper stops on "validation loss" and names no separate cells for it. We always report the last epoch.
# 3. **The interval ± 1.96 s/√n** assumes that the standard deviation $s$ over the $n$ folds is known. From a
#    few folds it is itself a guess, and Student's t distribution widens the interval to match.

# %%
summary = cu.summarise(cv_scores)
ways = {
    "last_epoch": summary["accuracy"],
    "epoch_chosen_by_scored_cells": summary["accuracy_best_epoch"],
    "training_cells": table["app_accuracy"],
    "half_width_normal": summary["accuracy_ci"],
    "half_width_t": summary["accuracy_t_half_width"],
    "note": summary["note"],
}
show = {
    "config": "configuration",
    "training_cells": "App",
    "last_epoch": "CV, last epoch",
    "epoch_chosen_by_scored_cells": "CV, lowest loss",
    "half_width_normal": "± by 1.96",
    "half_width_t": "± by Student's t",
    "note": "note",
}
caption = f"Accuracy three ways, in percent. Each ± is half of a 95% interval for the last epoch. {KEY}"
study.table("replication_optimism", pd.DataFrame(ways), caption, show=show)

# %%
stopping = summary["accuracy_best_epoch"] - summary["accuracy"]
say(
    f"Here, stopping at the lowest held-out loss raises the accuracy in {(stopping > 0).sum()} of "
    f"{len(stopping)} rows. The changes run from {stopping.min():+.2f} to {stopping.max():+.2f} points."
)

# %% [markdown]
# ## Do the configurations differ?
# A *p-value* is the chance of seeing a difference at least this large if the two were truly equal. The paper
# gets its p-values from a t-test over the seeds, and two things make them too small.
#
# **The runs share their cells.** More seeds tell us ever more exactly how two recipes compare on *these*
# cells, and nothing about other cells. Ten seeds on five folds are not fifty independent trials. Our test,
# `difference`, pairs the two sides cell by cell, counts each cell once, and measures the spread between
# Herlev's batches. It then adds the luck of training: how much more the folds, or the seeds, differ than
# their cells explain. Every comparison and verdict in these notebooks comes from this one test.
#
# **Every pair is another chance of a false finding.** Try it with configurations that are truly equal, whose
# scores on ten seeds are pure noise:


# %%
def simulate(configurations, studies=500):
    """The p-values of such studies: a row for each study, and a column for each pair."""
    random = np.random.default_rng(0)
    p_values = []
    for _ in range(studies):
        scores = random.normal(size=(configurations, 10))
        p_values.append([cu.paired_t(first - second) for first, second in itertools.combinations(scores, 2)])
    return np.array(p_values)


# %%
simulated = simulate(configurations=4)
tests = simulated.shape[1]
as_they_are = np.mean([p_values.min() < 0.05 for p_values in simulated])
after_holm = np.mean([holm(p_values).min() < 0.05 for p_values in simulated])
say(
    f"At least one of {tests} p-values is under 0.05 in **{as_they_are:.0%}** of such studies. Holm's "
    f"correction multiplies the smallest by {tests}, the next by {tests - 1} and so on. After it, that "
    f"share is {after_holm:.0%}."
)

# %% [markdown]
# Now for the real configurations. We test every pair in both ways.

# %%
predictions = {name: outcomes(cv[name]) for name in recipes}


def test_pairs(test, metric):
    """Our test of every pair of configurations, and the paper's t-test beside it."""
    rows = {}
    for first, second in itertools.combinations(recipes, 2):
        gap = test(predictions[first], predictions[second])
        rows[f"{first} vs {second}"] = gap.columns("difference") | {"p_value": gap.p}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("pair")
    table["p_value_holm"] = holm(table["p_value"])
    return table.join(cu.pairwise_tests(by_seed["cv"][metric]))


# %%
accuracy_tests = test_pairs(difference, "accuracy")
show = {
    "pair": "pair",
    "difference": "first minus second",
    "p_value": "p, our test",
    "p_value_holm": "after Holm",
    "p_paired_t": "p, t-test",
    "paper_p_paired_t": "paper's p",
}
tests_key = f"The 95% interval is from our test. The t-test over seeds is the paper's way. {KEY}"
caption = f"A Table 5: differences in accuracy, in points. {tests_key}"
study.table("a_table5_accuracy_tests", papers.beside(accuracy_tests, "a5"), caption, cv, show)

# %%
f1_tests = test_pairs(cu.f1_difference, "f1_normal")
caption = f"A Table 6: differences in the normal class's F1, in points. {tests_key}"
study.table("a_table6_f1_tests", papers.beside(f1_tests, "a6"), caption, cv, show)

# %%
differing = (accuracy_tests[["p_paired_t", "p_value", "p_value_holm"]] < 0.05).sum()
papers_p = papers.reported("a5")["p_paired_t"].min()
papers_tests = 6  # the pairs of its four configurations
say(
    f"Of our {len(accuracy_tests)} pairs, {differing['p_paired_t']} differ in accuracy by the t-test, "
    f"{differing['p_value']} by our test, and {differing['p_value_holm']} by ours with Holm's correction. "
    f"The paper's p = {papers_p} is the smallest of its own {papers_tests}, so Holm's correction alone makes "
    f"it **{papers_tests * papers_p:.2f}**."
)

# %% [markdown]
# The paper makes three claims about its final choice, which we record for the scorecard.

# %%
choice = f"B32_E{long}"
rivals = {"a_longer": f"B32_E{medium}", "a_tie_16": f"B16_E{long}", "a_tie_64": f"B64_E{long}"}
for claim, rival in rivals.items():
    study.finding(claim, difference(predictions[choice], predictions[rival]), [cv[choice], cv[rival]])

# %% [markdown]
# ## The final choice beside other studies
# Small images make a study fast but cost accuracy, so the final choice also runs at the profile's largest
# size, for all of the paper's epochs. Later notebooks look into these networks, so we keep their weights.

# %%
folds, large = study.profile.folds, study.profile.paper_a_large
by_size = {final.size: cv[choice]}
if large.size != final.size:
    runs = cu.every_fold(herlev, 2, Split("cell", folds), large, keep=["weights"])
    by_size |= study.compute({large.size: runs})

# %%
rows = {}
for size, results in by_size.items():
    study.headline(herlev, 2, "cell", "paper_a", outcomes(results), results)
    row = accuracy(outcomes(results)).columns("accuracy")
    row["validation"] = f"{folds}-fold × {len(results) // folds}"
    rows[f"Ours, {size} px, {results[0].run.recipe.epochs} epochs"] = row
ours = pd.DataFrame.from_dict(rows, orient="index").rename_axis("study")
show = {"study": "study", "validation": "validation", "paper_accuracy": "as reported", "accuracy": "here"}
caption = (
    "A Table 7: accuracy on Herlev's two classes, in percent. Other studies are as paper A quotes them. "
    "Ours has a 95% interval, and × gives its number of seeds."
)
study.table("a_table7_literature", pd.concat([papers.reported("a7"), ours]), caption, by_size, show)

# %%
final_accuracy = accuracy(outcomes(by_size[large.size]))
study.finding("a_final", final_accuracy, by_size[large.size])
say(
    f"At {large.size} px the final choice scores **{final_accuracy}** percent. The split is by cell, so the "
    "model has trained on other cells of the same slides. The interval is for that test alone, and says "
    "nothing of slides that the model has never seen: notebook 09 measures those."
)
study.finish()

# %% [markdown]
# ## Exercises
# 1. Double `seeds`. Which of the two tests' p-values shrink, and why?
# 2. In the simulation, use ten configurations instead of four. How often is there a false finding?
# 3. Plot `cv[choice][0].held_out_loss()`. Would you have stopped at its lowest point?
