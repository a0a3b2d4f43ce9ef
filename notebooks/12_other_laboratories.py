# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 12 · Other laboratories
#
# Paper A names its single institution as its first limit. CRIC comes from a third laboratory, and neither paper
# used it. Do the papers' conclusions hold there? And does a model of one laboratory work in another?
#
# **You will learn** how to choose a recipe for data that you must not look at, how far models travel between
# laboratories, and how to measure what stops them.
#
# **Run time** on two cores: about 4 minutes under `quick`. Whatever needs a data set that is not at hand is
# left out.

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
from itertools import permutations

import pandas as pd

import cervix_utils as cu
from cervix_utils import Shift, Split, Study, accuracy, auc, difference, every_fold, outcomes, plots, say

study = Study(profile, "12_other_laboratories")
herlev, sipakmed, cric = study.cells("herlev"), study.optional_cells("sipakmed"), study.optional_cells("cric")
data_sets = {cells.dataset.title: cells for cells in (cric, herlev, sipakmed) if cells}
by_field = Split("field", study.profile.folds)

# %% [markdown]
# Most of CRIC's cells are normal, and most of Herlev's are not, so plain accuracy misleads here. We lead with
# the *balanced accuracy*, the mean of the two classes' recalls. The *AUC* is the chance that an abnormal cell
# gets a higher probability than a normal one. It needs no threshold, so it shows whether a model still ranks
# the cells well where its threshold is off. Guessing scores 50 on both.


# %%
def scores_of(predictions):
    row = accuracy(predictions, balanced=True).columns("balanced")
    row |= accuracy(predictions).columns("accuracy")
    if "p_1" in predictions:  # paper B's SVM gives no probabilities
        row |= auc(predictions).columns("auc")
    return row


SCORES = {"balanced": "balanced accuracy", "accuracy": "accuracy", "auc": "AUC"}

# %% [markdown]
# ## Do the papers' conclusions hold on CRIC?
# Paper A concludes that flips beat colour jitter, that class weights of 0.7 and 1.3 beat even ones, and that a
# rate of 0.0001 beats higher rates. We change one of these choices at a time, and hold out whole fields.
# CRIC has several times Herlev's cells, so the smaller profiles train on it for fewer epochs, but no fewer steps.

# %%
if cric:
    paper_a = study.profile.paper_a_on(cric)
    recipes = {
        "paper A": paper_a,
        "colour jitter": replace(paper_a, augment=("colour",)),
        "even class weights": replace(paper_a, class_weights=(1, 1)),
        "a rate of 0.0005": replace(paper_a, rate=5e-4),
    }
    at_home = study.cross_validate(cric, recipes, split=by_field)

# %% [markdown]
# Paper B holds that its swarm finds better features for the SVM. The control gives the same SVM all of them.
# Each fold has one swarm.

# %%
if cric:
    paper_b = replace(study.profile.paper_b, swarms=1)
    searches = study.compute({"B": paper_b.searches(paper_b.runs(cric, 2, by_field))})["B"]
    unselected = [
        cu.Classify(search.run, range(len(search.table)), "SVM", paper_b.svm) for search in searches
    ]
    at_home |= study.compute({"paper B": paper_b.classifiers(searches), "all features": unselected})

# %%
conclusions = {  # what the paper chose, and what it is said to beat
    "Flips beat colour jitter": ("paper A", "colour jitter"),
    "Weights of 0.7 and 1.3 beat even ones": ("paper A", "even class weights"),
    "A rate of 0.0001 beats 0.0005": ("paper A", "a rate of 0.0005"),
    "The swarm's features beat all features": ("paper B", "all features"),
}
if cric:
    rows, sentences = [], []
    for conclusion, (chosen, other) in conclusions.items():
        pair = outcomes(at_home[chosen]), outcomes(at_home[other])
        gain, balanced_gain = difference(*pair), difference(*pair, balanced=True)
        row = {"conclusion": conclusion} | gain.columns("gain")
        rows.append(row | balanced_gain.columns("balanced_gain"))
        in_accuracy = gain.sign("holds", "is reversed", "is not shown")
        in_balanced = balanced_gain.sign("holds", "is reversed", "is not shown")
        sentences.append(
            f"- *{conclusion}* **{in_accuracy}** in accuracy, and {in_balanced} in balanced accuracy."
        )

# %%
if cric:
    show = {"conclusion": "conclusion", "gain": "gain in accuracy", "balanced_gain": "in balanced accuracy"}
    caption = "What each of the papers' choices gains on CRIC by field, in points with 95% intervals."
    study.table("cric_conclusions", pd.DataFrame(rows), caption, at_home, show)
    say("\n".join(sentences))

# %% [markdown]
# ## A recipe that is made to travel
# To choose a recipe by its score on Herlev would fit it to Herlev. So we choose on CRIC alone. One fold of a
# development split is scored as it is, and after four *shifts* that stand for another laboratory: a paler
# stain, a darker one, poor focus, and a tight crop.

# %%
shifts = {
    "pale": Shift(density=(0.6, 0.7, 0.6)),
    "dark": Shift(density=(1.6, 1.3, 1.1)),
    "blurred": Shift(blur=1.5),
    "cropped": Shift(outline=16),
}

# %% [markdown]
# The starting point is notebook 10's colour network, cut to its first blocks. It learns CRIC's six classes, with
# a second loss on normal against abnormal. In training, the stain, the focus, the zoom and the crop's outline
# all vary strongly. Each other network changes one thing about it.

# %%
(start,) = study.profile.transfer.values()
grey = replace(start, grey=True, standardise=True)
networks = {
    "the starting point": start,
    "mild augmentation": replace(start, augment=("flip", "turn", "colour")),
    "all blocks, half the epochs": replace(start, blocks=0, epochs=start.epochs // 2, rate=2e-4),
    "twice the epochs": replace(start, epochs=2 * start.epochs, warmup_epochs=2),
    "a window with no periphery": replace(start, window=replace(start.window, periphery=0)),
    "one brightness and contrast": replace(start, standardise=True),
    "grey": grey,
}
candidates = {name: [name] for name in networks}  # a candidate averages the networks that it lists
candidates["the starting point and grey"] = ["the starting point", "grey"]

# %%
if cric:
    development = replace(by_field, seed=100)
    tried, jobs = {}, {}
    for name, recipe in networks.items():
        run = cu.Run(cric, 6, development, 0, recipe, keep={"weights"})
        tried[name] = run
        jobs[name, "as it is"] = [run]
        for condition, shift in shifts.items():
            jobs[name, condition] = [cu.Transfer(run, cric, shift)]
    trials = study.compute(jobs)

# %%
if cric:
    rows = {}
    for candidate, names in candidates.items():
        rows[candidate] = {}
        for condition in ("as it is", *shifts):
            results = [result for name in names for result in trials[name, condition]]
            rows[candidate][condition] = accuracy(outcomes(results, 2), balanced=True).value
    search = pd.DataFrame(rows).T.rename_axis("candidate")
    search["mean"] = search.mean(axis=1)

# %%
if cric:
    caption = (
        "Balanced accuracy in percent on one development fold of CRIC, under each shift. Each network was "
        "trained once, so a point is within chance."
    )
    study.table("transfer_search", search, caption, trials, best=search["mean"].idxmax())

# %% [markdown]
# At the published size, no candidate beats the starting point by a point, and those that come out ahead cost
# twice as much. So we froze the starting point as the recipe `transfer`, before scoring any other data set.
# Here it is on fresh folds, beside the papers' methods. The search saw these cells too, on another split.

# %%
if cric:
    (transfer,) = study.profile.networks("transfer", cric).values()
    at_home |= study.cross_validate(cric, {"transfer": transfer}, split=by_field, classes=6)
    methods = {"paper A": "paper_a", "paper B": "paper_b", "transfer": "transfer"}
    on_cric = {name: outcomes(at_home[name], 2) for name in methods}

# %%
if cric:
    table = pd.DataFrame([{"recipe": name} | scores_of(on_cric[name]) for name in methods])
    caption = "Normal against abnormal on CRIC, with whole fields held out. Percent, with 95% intervals."
    results = [at_home[name] for name in methods]
    study.table("cric_by_field", table, caption, results, {"recipe": "recipe"} | SCORES)
    for name, key in methods.items():
        study.headline(cric, 2, "field", key, on_cric[name], at_home[name])
    study.headline(cric, 6, "field", "transfer", outcomes(at_home["transfer"]), at_home["transfer"])
    gain = difference(on_cric["transfer"], on_cric["paper A"], balanced=True)
    say(f"At home, the transfer recipe gains **{gain}** points of balanced accuracy over paper A's.")

# %% [markdown]
# ## Train on one set, and score the others
# Each model learns from a whole data set, and then answers for every cell of another. Paper A's recipe learns
# normal against abnormal. Ours learns the source's own classes, whose probabilities are then summed.

# %%
sources, whole = {}, Split("all")
for title, cells in data_sets.items():
    sources[title, "paper A"] = every_fold(cells, 2, whole, study.profile.paper_a_on(cells), keep=["weights"])
    (transfer,) = study.profile.networks("transfer", cells).values()  # a small set gets more epochs
    own_classes = len(cells.dataset.classes)
    sources[title, "transfer"] = every_fold(cells, own_classes, whole, transfer, keep=["weights"])

# %%
pairs = list(permutations(data_sets, 2))
jobs = {}
for source, target in pairs:
    for recipe in ("paper A", "transfer"):
        runs = sources[source, recipe]
        jobs[source, target, recipe] = [cu.Transfer(run, data_sets[target]) for run in runs]
moved = study.compute(jobs)

# %% [markdown]
# The sets do not agree on what is abnormal. SIPaKMeD's **metaplastic** cells are benign, but paper B counts them
# as abnormal, and so do the models that learn from SIPaKMeD. A model of Herlev or CRIC is right to call them
# normal, so where SIPaKMeD is scored, they count as normal. The table's last column scores them as paper B does.


# %%
def outcomes_abroad(results):
    return cu.transfer_outcomes(results, as_normal=["metaplastic"])


# %%
abroad, rows = {}, []
for (source, target, recipe), results in moved.items():
    predictions = outcomes_abroad(results)
    abroad[source, target, recipe] = predictions
    row = {"transfer": f"{source} to {target}", "recipe": recipe} | scores_of(predictions)
    if target == "SIPaKMeD":
        row |= auc(cu.transfer_outcomes(results)).columns("auc_other_reading")
    rows.append(row)
    key = "paper_a" if recipe == "paper A" else recipe
    study.headline(data_sets[target], 2, "transfer", key, predictions, results, trained_on=data_sets[source])

# %%
if pairs:
    show = {"transfer": "transfer", "recipe": "recipe"} | SCORES
    if sipakmed:
        show["auc_other_reading"] = "AUC, metaplastic as abnormal"
    caption = (
        "Each model on another data set, in percent. The 95% intervals allow for the groups of cells that were "
        "scored, but not for the luck of the one training."
    )
    study.table("transfer", pd.DataFrame(rows), caption, moved, show)

# %%
if pairs:
    balanced, names = {}, {"paper A": "paper A's recipe", "transfer": "transfer recipe"}
    for (source, target, recipe), predictions in abroad.items():
        balanced[f"{source} to {target}", names[recipe]] = accuracy(predictions, balanced=True)
    figure = plots.compare(balanced, "balanced accuracy (%), with 95% intervals")
    study.figure("transfer_plot", figure, "Each model on another data set. Guessing scores 50.", moved)

# %%
sentences = []
for source, target in pairs:
    gain = difference(abroad[source, target, "transfer"], abroad[source, target, "paper A"], balanced=True)
    outcome = gain.sign("better than", "worse than", "not clearly apart from")
    sentences.append(
        f"- {source} to {target}: the transfer recipe is **{outcome}** paper A's, at {gain} points."
    )
if pairs:
    say("\n".join(sentences))

# %% [markdown]
# Which cells does a model misread there? A class's *recall* is the share of its cells that are rightly called
# normal or abnormal.

# %%
rows = {}
for (source, target, recipe), predictions in abroad.items():
    for name, of_class in predictions.groupby("original_class", sort=False):
        heading = {"scored_on": target, "class": name, "trained_on": source}
        row = rows.setdefault((target, name, source), heading)  # both recipes share a row
        row |= accuracy(of_class).columns(recipe)
recalls = pd.DataFrame(rows.values())

# %%
if pairs:
    show = {"trained_on": "trained on", "scored_on": "scored on", "class": "class"}
    show |= {"paper A": "paper A's recipe", "transfer": "transfer recipe"}
    caption = "The recall of each class of the other data set. Percent, with 95% intervals."
    study.table("transfer_by_class", recalls, caption, moved, show)

# %% [markdown]
# ### Would another candidate have travelled better?
# With the recipe frozen, we may look. **Five candidates** are scored on the other sets, and no more; seven
# earlier trials of like recipes had already looked at Herlev. These are the search's own networks, which learnt
# from one fold fewer than the model above. To pick the winner now would make its score too high.

# %%
looked_at = [
    "the starting point",
    "mild augmentation",
    "twice the epochs",
    "grey",
    "the starting point and grey",
]
targets = [target for source, target in pairs if source == "CRIC"]
jobs = {}
for target in targets:
    for candidate in looked_at:
        runs = [tried[name] for name in candidates[candidate]]
        jobs[target, candidate] = [cu.Transfer(run, data_sets[target]) for run in runs]
others = study.compute(jobs)

# %%
if cric:
    rows = []
    for (target, candidate), results in others.items():
        predictions = outcomes_abroad(results)
        rows.append({"scored_on": target, "candidate": candidate} | scores_of(predictions))
    caption = "Five of the candidates on the other data sets. Percent, with 95% intervals."
    show = {"scored_on": "scored on", "candidate": "candidate"} | SCORES
    study.table("transfer_candidates", pd.DataFrame(rows), caption, others, show)

# %% [markdown]
# ## Why do the sources differ so?
# We test three causes, each by taking it away and scoring the same model again.
#
# **The classes.** A model cannot know a kind of cell that its source lacks. Below is our own reading of which
# classes match. We score only the kinds that both sets have.

# %%
KINDS = {
    "mature and normal": ["NILM", "normal_superficiel", "normal_intermediate", "superficial-intermediate"],
    "low grade": ["ASC-US", "LSIL", "light_dysplastic", "koilocytotic"],
    "high grade": ["ASC-H", "HSIL", "SCC", "moderate_dysplastic", "severe_dysplastic", "carcinoma_in_situ"],
}


def of_shared_kinds(predictions, source):
    known = set(data_sets[source].dataset.classes)
    shared = []
    for names in KINDS.values():
        if known & set(names):
            shared += names
    return predictions[predictions["original_class"].isin(shared)]


# %% [markdown]
# **The stain.** We multiply the optical density of the scored cells, colour by colour, until their mean is the
# source's. **The outline.** Herlev's and SIPaKMeD's crops fit their cells, so the crop's size is a clue, while
# CRIC's are all alike. We cut every scored cell to the same small square, which also hides some cytoplasm.

# %%
colours = study.compute({title: [cu.Colours(cells)] for title, cells in data_sets.items()})
jobs = {}
for source, target in pairs:
    (of_source,), (of_target,) = colours[source], colours[target]
    same_stain = Shift.matching(of_target.table, wanted=of_source.table)
    for cause, shift in {"stain": same_stain, "outline": shifts["cropped"]}.items():
        runs = sources[source, "transfer"]
        jobs[source, target, cause] = [cu.Transfer(run, data_sets[target], shift) for run in runs]
shifted = study.compute(jobs)

# %%
without = {}
for source, target in pairs:
    pair, predictions = f"{source} to {target}", abroad[source, target, "transfer"]
    without[pair, "as it is"] = predictions
    without[pair, "shared classes"] = of_shared_kinds(predictions, source)
    for cause in ("stain", "outline"):
        without[pair, f"same {cause}"] = outcomes_abroad(shifted[source, target, cause])

# %%
if pairs:
    rows = []
    for (pair, condition), predictions in without.items():
        row = {"transfer": pair, "condition": condition} | scores_of(predictions)
        if condition.startswith("same"):  # only then are the cells the same, so that they can be paired
            row |= difference(predictions, without[pair, "as it is"], balanced=True).columns("change")
        rows.append(row)
    causes = pd.DataFrame(rows).set_index(["transfer", "condition"])

# %%
if pairs:
    show = {"transfer": "transfer", "condition": "scored", "balanced": "balanced accuracy"}
    show |= {"change": "change", "auc": "AUC"}
    caption = "The transfer recipe, with each cause taken away in turn. Percent, with 95% intervals."
    study.table("transfer_causes", causes, caption, [moved, shifted], show)
    areas = {key: auc(predictions) for key, predictions in without.items()}
    figure = plots.compare(areas, "AUC (%), with 95% intervals")
    study.figure("transfer_causes_plot", figure, "What each cause explains.", [moved, shifted])

# %%
if pairs:
    mean = causes["auc"].groupby("condition").mean()
    gain = mean - mean["as it is"]
    say(
        f"Over these {len(pairs)} transfers, the mean AUC is {mean['as it is']:.1f}. Scoring only the shared "
        f"classes changes it by **{gain['shared classes']:+.1f}** points, matching the stain by "
        f"**{gain['same stain']:+.1f}**, and one outline for all by **{gain['same outline']:+.1f}**."
    )

# %% [markdown]
# The causes overlap, so their effects do not add up. Leaving classes out also removes cells that are hard for
# any model, and matching a mean colour is only a rough cure for a stain.
#
# ## Can CRIC help on Herlev's unseen batches?
# Notebook 09 showed that a model of Herlev does poorly on Herlev's other batches. We set three uses of CRIC's
# model beside our recipe of notebook 10: alone, averaged with that recipe, and with a threshold that is fitted
# to the other folds' batches. All three were fixed before any was scored.

# %%
if cric:
    by_batch = Split("batch", study.profile.folds)
    by_network = study.cross_validate(herlev, study.profile.ours, split=by_batch, classes=7)
    own_results = by_network["colour"] + by_network["grey"] + by_network["whole"]
    own = outcomes(own_results, 2).set_index("cell", drop=False)
    from_cric = abroad["CRIC", "Herlev", "transfer"].set_index("cell")["p_1"]


# %%
def answering(probabilities):
    """Herlev's held-out cells, answered by these probabilities of "abnormal"."""
    prediction = (probabilities > 0.5).astype(int)
    rows = own.assign(p_0=1 - probabilities, p_1=probabilities, prediction=prediction)
    return rows.assign(correct=rows["prediction"] == rows["label"]).reset_index(drop=True)


# %%
if cric:
    helped = {
        "Herlev's other batches alone": answering(own["p_1"]),
        "CRIC alone": answering(from_cric),
        "the mean of both": answering((own["p_1"] + from_cric) / 2),
        "CRIC, with a threshold from Herlev's other batches": cu.recalibrate(answering(from_cric)),
    }
    rows = [{"model": name} | scores_of(predictions) for name, predictions in helped.items()]
    caption = "Herlev by batch, with and without CRIC's help. Percent, with 95% intervals."
    results = [own_results, moved["CRIC", "Herlev", "transfer"]]
    study.table("herlev_with_cric", pd.DataFrame(rows), caption, results, {"model": "model"} | SCORES)
study.finish()

# %% [markdown]
# ## Exercises
# 1. Score CRIC's model on Herlev after the shift `"blurred"`. Is it as robust there as on CRIC's own fold?
# 2. Find the threshold that is best for CRIC's model on Herlev. Why may you not report that accuracy?
# 3. Leave Herlev's columnar cells out. How much of the gap to a perfect score do they explain?
