# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 11 · The scorecard
#
# Which of the papers' claims hold? They are listed, in our words, in `cervix_utils/reporting/papers.toml`.
# Each is measured by one of the other notebooks, and this one applies one rule to all. It therefore runs
# last, after notebook 12.
#
# **You will learn** to keep "not shown" apart from "shown to be false".
#
# **Run time:** seconds after `./run_all.sh`. Otherwise it first runs the notebooks that have not run.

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
import pandas as pd

from cervix_utils import Study, gather_records, papers, plots, rule, say

study = Study(profile, "11_scorecard")
records = gather_records(study)
say(f"Notebooks by profile: {records.profiles_in_words()}.")

# %% [markdown]
# ## The rule
# The rule follows LeBel et al. (2019), "A Brief Guide to Evaluate Replications", and asks two questions: is
# there an effect, and is the published value compatible with ours? It depends on no result. Our intervals
# allow for cells coming in groups, and every difference comes from the one test that notebook 05 explains.
# The *margin* is the largest gap in accuracy that we treat as no difference.

# %%
say(rule.in_words())

# %% [markdown]
# ## Which claims hold?

# %%
findings = records.findings
card = papers.scorecard(findings)
show = {
    "claim": "claim",
    "verdict": "verdict",
    "paper_value": "published",
    "ours": "ours",
    "measure": "measure",
    "section": "source",
    "note": "note",
}
caption = (
    "The papers' claims, our measurements with 95% intervals, and the verdicts. The measure says what both "
    "values are, and the source is paper A or B. B32_E15 stands for batches of 32 and 15 epochs."
)
study.table("scorecard", card, caption, show=show)

# %%
caption = "The number of claims with each verdict."
study.table("verdict_counts", papers.count_verdicts(card), caption, records.provenances)

# %% [markdown]
# These are the claims that fall short.

# %%
say(papers.list_claims(card, rule.SMALLER))
say(papers.list_claims(card, rule.NOT_REPRODUCED))

# %% [markdown]
# "Not reproduced" means that our reading of the paper gave another result. Both papers leave settings
# unstated, and `docs/protocol.md` lists how we filled each gap. "Inconclusive" is a result too: these cells
# are too few to tell.
#
# ## The main results
# A split by `cell` is paper A's way, and `holdout` is paper B's. Splits by `batch`, `parent` or `field` hold
# out whole groups. A `transfer` trains on one data set and scores another. *Balanced accuracy* is the mean of
# the classes' recalls.
#
# Where two notebooks score one recipe on one test at one image size, the larger profile counts.

# %%
headline = records.headline_table()
show = {
    "dataset": "data set",
    "classes": "classes",
    "split": "split",
    "recipe": "recipe",
    "trained_on": "trained on",
    "size": "image size (px)",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
}
caption = (
    "The main results, in percent with 95% intervals. The recipe is paper A's (paper_a), paper B's (paper_b), "
    "or one of our own. A transfer row is scored on its data set, and was trained on another."
)
study.table("headline", headline, caption, show=show)

# %% [markdown]
# One picture shows what each paper reports, what its recipe scores here, and what our recipes score. On the
# tests that neither paper has, the paper's recipe is paper A's.

# %%
tests = {  # data set, classes, split, and the paper's recipe
    "Herlev, 2 classes, A's folds by cell": ("herlev", 2, "cell", "paper_a"),
    "Herlev, 2 classes, B's split": ("herlev", 2, "holdout", "paper_b"),
    "Herlev, 2 classes, batches held out": ("herlev", 2, "batch", "paper_a"),
    "Herlev, 7 classes, by cell": ("herlev", 7, "cell", "paper_a"),
    "SIPaKMeD, 5 classes, B's split": ("sipakmed", 5, "holdout", "paper_b"),
    "SIPaKMeD, 5 classes, parents held out": ("sipakmed", 5, "parent", "paper_a"),
    "CRIC, 2 classes, fields held out": ("cric", 2, "field", "paper_a"),
    "CRIC, 6 classes, fields held out": ("cric", 6, "field", "paper_a"),
}
paper_value = card.set_index("id")["paper_value"]
published = {
    "Herlev, 2 classes, A's folds by cell": paper_value["a_final"],
    "Herlev, 2 classes, B's split": paper_value["b_herlev2"],
    "SIPaKMeD, 5 classes, B's split": paper_value["b_sipakmed5"],
}
our_recipes = {"our recipe": "ours", "our fast recipe": "fast", "our transfer recipe": "transfer"}

# %%
scores, sources = {}, []
for test, (dataset, classes, split, papers_recipe) in tests.items():
    for label, recipe in ({"the paper's recipe, rerun": papers_recipe} | our_recipes).items():
        if result := records.headline(dataset, classes, split, recipe):
            scores[test, label] = result.accuracy
            sources.append(result.provenance)

# %% [markdown]
# A transfer is scored by its balanced accuracy, since the data sets have different shares of abnormal cells.

# %%
titles = {"herlev": "Herlev", "sipakmed": "SIPaKMeD", "cric": "CRIC", "": "another set"}
transfers = headline.query("split == 'transfer' and classes == 2")
for trained_on, dataset in sorted(set(zip(transfers["trained_on"], transfers["dataset"], strict=True))):
    test = f"{titles[dataset]}, trained on {titles[trained_on]}"
    for label, recipe in ({"the paper's recipe, rerun": "paper_a"} | our_recipes).items():
        if result := records.headline(dataset, 2, "transfer", recipe, trained_on):
            scores[test, label] = result.balanced_accuracy
            sources.append(result.provenance)

# %%
label = "accuracy (%), with 95% intervals\n(balanced, if trained on another set)"
figure = plots.compare(scores, label, published)
caption = "The main results, each at the largest image size that was run. For a transfer, balanced accuracy."
study.figure("headline_plot", figure, caption, sources)

# %% [markdown]
# ## Beyond the claims
# Neither paper holds out related cells, or scores a model on another data set. These sentences put those
# rows of the picture in words, and the report opens with them.

# %%
rerun, sentences = "the paper's recipe, rerun", []
by_cell = scores.get(("Herlev, 2 classes, A's folds by cell", rerun))
by_batch = scores.get(("Herlev, 2 classes, batches held out", rerun))
if by_cell and by_batch:
    sentences.append(
        f"With whole batches of Herlev held out, paper A's recipe has an accuracy of {by_batch}, "
        f"against {by_cell.value:.1f} when cells are split one by one."
    )
if ours := scores.get(("Herlev, 2 classes, batches held out", "our recipe")):
    sentences.append(f"On those held-out batches, our recipe has an accuracy of {ours}.")

# %%
for label, recipe in {rerun: "paper A's recipe", "our transfer recipe": "our transfer recipe"}.items():
    moved = [score.value for (test, name), score in scores.items() if "trained on" in test and name == label]
    if len(moved) > 1:
        sentences.append(
            f"Trained on one data set and scored on another, {recipe} has a "
            f"balanced accuracy of {min(moved):.1f} to {max(moved):.1f}, where guessing gets 50."
        )
study.table("findings", pd.DataFrame({"finding": sentences}), "What else we found, in percent.", sources)
study.finish()

# %% [markdown]
# ## Exercises
# 1. Set `rule.MARGIN = 2` before the table. Which verdicts move? Why must a margin be fixed beforehand?
# 2. Pick an inconclusive claim. Would more seeds settle it, or only more slides?
