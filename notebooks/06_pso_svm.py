# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 06 · A ViT, a swarm and an SVM
#
# Paper B fine-tunes a ViT, takes the features that enter its head, lets a particle swarm pick some of them,
# and classifies with a support vector machine (SVM). The swarm's method is *particle swarm optimisation*
# (PSO), so the paper calls the whole ViT-PSO-SVM.
#
# **You will learn** how a swarm searches, how to test whether it helped, and what happens when a search sees
# the test cells.
#
# **Regenerates** B Tables 3, 4 and 6–10, and Figures 5 and 7.
# **Run time** on two cores: about 4 minutes under `quick`, or 1 without SIPaKMeD.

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

import numpy as np
import pandas as pd

import cervix_utils as cu
from cervix_utils import Study, accuracy, difference, outcomes, papers, plots, say

study = Study(profile, "06_pso_svm")
herlev, sipakmed = study.cells("herlev"), study.optional_cells("sipakmed")

# %% [markdown]
# The paper has four *tasks*, each a data set with a number of classes, and a table for each.

# %%
tasks = {f"sipakmed{classes}": (sipakmed, classes) for classes in (2, 3, 5) if sipakmed}
tasks["herlev2"] = (herlev, 2)
titles = {task: f"{cells.dataset.title}, {classes} classes" for task, (cells, classes) in tasks.items()}
TABLE_NUMBERS = {"sipakmed2": 6, "sipakmed3": 7, "sipakmed5": 8, "herlev2": 9}

# %%
stages = [
    "ViT\nfine-tuned on the\ntraining cells",
    "Features\nwhat enters its head,\nstandardised",
    "Swarm\npicks features by the\nvalidation cells",
    "SVM\nfitted on the\ntraining cells",
    "Scores\non the test cells,\nseen only now",
]
study.figure("b_figure5_pipeline", cu.diagrams.flow({"ViT-PSO-SVM": stages}), "B Figure 5: the pipeline.")

# %% [markdown]
# ## The method's settings
# These are the paper's, and the next sections explain them. Change one and run the notebook again: only the
# steps that it affects are computed. The profile sets the size of the ViT and of the swarm.

# %%
svm = cu.SVM(C=0.1, gamma=0.01, degree=3)
swarm = replace(study.profile.paper_b.swarm, c1=1.0, c2=1.0, inertia=1.0, size_cost=0.05)

sizes = {task: study.profile.for_b_task(task) for task in tasks}
methods = {task: replace(sizes[task].paper_b, swarm=swarm, svm=svm) for task in tasks}

# %% [markdown]
# ## 1. The backbone
# The *backbone* is the ViT that supplies the features. The paper splits its cells once, and so do we on
# SIPaKMeD. Herlev's test set is small, so there we draw the split several times.

# %%
backbones = {}
for task, (cells, classes) in tasks.items():
    splits = sizes[task].b_splits(cells.name)
    backbones[task] = methods[task].runs(cells, classes, cu.Split("holdout"), splits=splits)
if sipakmed:  # notebook 07 draws this network's maps, so it keeps its weights too
    backbones["sipakmed5"] = [replace(run, keep={"features", "weights"}) for run in backbones["sipakmed5"]]
vits = study.compute(backbones)

# %% [markdown]
# ## 2. The swarm
# A *particle* is a row of bits, one for each feature, where 1 keeps the feature and 0 drops it. The swarm
# moves its particles in rounds called *generations*. Each bit $x$ has a velocity $v$, and is drawn as 1 with
# probability $1/(1+e^{-v})$. In every generation the velocity keeps a share $w$, its *inertia*. It is also
# pulled, with random strengths $r$, towards the best row that the particle has seen and the best that the
# whole swarm has seen:
#
# $$v \leftarrow w\,v + c_1 r_1\,(\text{own best} - x) + c_2 r_2\,(\text{swarm's best} - x)$$
#
# (The paper's equations 6–8 have a plus in those brackets, which we take for a slip.) The swarm knows a row
# only by its cost, called its *fitness*. Watch it find a hidden pattern of 20 bits, told only how many it has
# wrong:

# %%
hidden = np.arange(20) % 3 == 0


def wrong_bits(row):
    return np.sum(row != hidden)


best, history = cu.swarm_search(wrong_bits, bits=len(hidden), c1=1.0, c2=1.0, inertia=1.0, patience=30)
print("wrong bits by generation:", *map(int, history))

# %% [markdown]
# For real features, the fitness comes from an SVM fitted on the training cells. Accuracy on the few validation
# cells would tie all the time. So we use the *hinge loss*, which also grows when a cell is right but close to
# the boundary, plus a small cost for the share of features kept.

# %%
searches = study.compute({task: methods[task].searches(backbones[task]) for task in tasks})

# %%
settings = {
    "particles": swarm.particles,
    "most generations": swarm.generations,
    "seeded": "yes",
    "c1, own best": swarm.c1,
    "c2, swarm's best": swarm.c2,
    "inertia": swarm.inertia,
    "early stopping": f"after {swarm.patience} generations with no gain",
    "fitness": f"validation hinge loss + {swarm.size_cost} × share kept",
}
table = pd.Series(settings, name="value").astype(str).rename_axis("setting").to_frame()
show = {"setting": "setting", "value": "ours", "paper_value": "paper"}
study.table(
    "b_table3_swarm_settings", papers.beside(table, "b3"), "B Table 3: the swarm's settings.", show=show
)

# %%
kept = {}
for task, found in searches.items():
    masks = np.array([search.table["kept"] for search in found])
    kept[task] = {
        "network": methods[task].backbone.title,
        "features_before": masks.shape[1],
        "features_after": masks.sum(axis=1).mean(),
        "percent_kept": 100 * masks.mean(),
        "generations": np.mean([len(search.notes["history"]) for search in found]),
        "searches": len(found),
    }
kept = pd.DataFrame.from_dict(kept, orient="index").rename_axis("task")
show = {
    "task": "task",
    "network": "network",
    "features_before": "features",
    "features_after": "kept",
    "percent_kept": "kept, %",
    "paper_features_before": "paper's features",
    "paper_features_after": "paper's kept",
}
caption = "B Table 4: the features that the swarm keeps, as means over its searches."
study.table("b_table4_features", papers.beside(kept, "b4"), caption, show=show)
study.finding("b_kept", kept["percent_kept"].mean(), searches)

# %%
figure, axes = plots.panels(titles, height=2.4)
for task, found in searches.items():
    for search in found:
        history = search.notes["history"]
        axes[task].plot(range(1, len(history) + 1), history, ".-", color=plots.BLUE, alpha=0.6)
    axes[task].set(xlabel="generation", ylabel="best fitness so far")
    axes[task].xaxis.get_major_locator().set_params(integer=True)
study.figure("swarm_convergence", figure, "Each search's progress on the validation cells. Lower is better.")

# %% [markdown]
# ## 3. The SVM
# An SVM looks for the boundary that keeps the classes furthest apart. Its *kernel* says how alike two cells'
# features $x$ and $y$ are, and `C` says how much a training error costs. The paper's kernel is the cubic
# $(\gamma\, x \cdot y)^3$. The SVM is fitted on the features that the swarm kept, and only now are the test
# cells scored. Does it beat the ViT's own head?

# %%
svms = study.compute({task: methods[task].classifiers(searches[task]) for task in tasks})
lines = []
for task, (cells, classes) in tasks.items():
    predictions = outcomes(svms[task])
    gain = difference(predictions, outcomes(vits[task]))
    study.headline(cells, classes, "holdout", "paper_b", predictions, svms[task])
    study.finding(f"b_{task}", accuracy(predictions), svms[task])
    study.finding(f"b_{task}_over_head", gain, svms[task])
    network = methods[task].backbone.title
    lines.append(
        f"- **{titles[task]}**, {network}: the accuracy is {accuracy(predictions)}, a gain of {gain}."
    )
say("\n".join(lines))

# %% [markdown]
# ## 4. Other classifiers
# The paper also tries a random forest (RF), logistic regression (LR) and a small network (MLP) on the swarm's
# features. We add an SVM whose settings the validation cells choose.
#
# These rows, and the controls below, need a backbone's features again. A profile may save time by giving them
# a smaller backbone, with a swarm and an SVM of its own to compare with. The tables name each row's network.

# %%
control_methods, control_runs = {}, {}
for task, (cells, classes) in tasks.items():
    size = study.profile.for_b_task(task, controls=True)
    control_methods[task] = replace(size.paper_b, swarm=swarm, svm=svm)
    splits = size.b_splits(cells.name)
    control_runs[task] = control_methods[task].runs(cells, classes, cu.Split("holdout"), splits=splits)
control_vits = study.compute(control_runs)
control_searches = study.compute({task: control_methods[task].searches(control_runs[task]) for task in tasks})

# %%
OTHERS = ("RF", "LR", "MLP", "tuned SVM")
jobs = {}
for task in tasks:
    for name in ("SVM", *OTHERS):
        jobs[task, name] = control_methods[task].classifiers(control_searches[task], name)
classifiers = study.compute(jobs)

for task in tasks:
    others = classifiers[task, "RF"] + classifiers[task, "LR"] + classifiers[task, "MLP"]
    gain = difference(outcomes(classifiers[task, "SVM"]), outcomes(others))
    study.finding(f"b_{task}_over_others", gain, others)

# %% [markdown]
# ## 5. The CNNs
# The paper compares its method with four convolutional networks (CNNs). We give them the same recipe as the
# ViT. ResNet18, the paper's best, also gets the same image size.

# %%
jobs, absent = {}, set()
for model in study.profile.b_baselines:
    name = cu.architecture(model).title
    for task, (cells, classes) in tasks.items():
        size = sizes[task] if name == "ResNet18" else study.profile
        recipe = replace(size.paper_b.backbone, model=model)
        splits = min(size.cnn_seeds, size.b_splits(cells.name))
        runs = cu.every_fold(cells, classes, cu.Split("holdout"), recipe, splits=splits)
        if name not in absent and study.can_train(runs):
            jobs[task, name] = runs
        else:
            absent.add(name)
cnns = study.compute(jobs)

# %%
for task in tasks:
    if resnets := cnns.get((task, "ResNet18")):
        on_same_splits = vits[task][: len(resnets)]
        gain = difference(outcomes(on_same_splits), outcomes(resnets))
        study.finding(f"b_{task}_over_resnet", gain, [on_same_splits, resnets])

# %% [markdown]
# ## The paper's tables
# Each model is a list of steps, of which the last makes the predictions. Its time is that of all its steps.

# %%
models = {task: {} for task in tasks}
for (task, name), results in cnns.items():
    models[task][name] = [results]
for task in tasks:
    models[task]["ViT"] = [vits[task]]
    models[task]["ViT-PSO-SVM"] = [vits[task], searches[task], svms[task]]
    for name in OTHERS:
        models[task][f"ViT-PSO-{name}"] = [
            control_vits[task],
            control_searches[task],
            classifiers[task, name],
        ]


# %%
def table_row(steps):
    predictions = outcomes(steps[-1])
    row = cu.weighted_scores(predictions).to_dict() | accuracy(predictions).columns("accuracy")
    row["seconds"] = sum(np.mean([result.seconds for result in step]) for step in steps)
    row["network"] = steps[0][0].run.recipe.title
    row["splits"] = str(len(steps[0]))
    return row


show = {
    "model": "model",
    "network": "network",
    "accuracy": "accuracy",
    "paper_accuracy": "paper's accuracy",
    "f1": "F1",
    "paper_f1": "paper's F1",
    "note": "note",
}
for task in tasks:
    number = TABLE_NUMBERS[task]
    rows = {name: {"note": "not run at this profile"} for name in papers.reported(f"b{number}").index}
    rows |= {name: {"note": "no weights at hand"} for name in absent}
    rows |= {name: table_row(steps) | {"note": ""} for name, steps in models[task].items()}
    table = pd.DataFrame(rows.values(), pd.Index(rows, name="model"))
    caption = (
        f"B Table {number}: {titles[task]}. Percent, with 95% intervals. F1 weighs each class by its size."
    )
    study.table(f"b_table{number}_{task}", papers.beside(table, f"b{number}"), caption, models[task], show)

# %%
figure, axes = plots.panels(titles, height=3)
for task in tasks:
    reported = papers.reported(f"b{TABLE_NUMBERS[task]}")["accuracy"]
    labels = {name: f"{name}, {steps[0][0].run.recipe.size} px" for name, steps in models[task].items()}
    ours = {labels[name]: accuracy(outcomes(steps[-1])) for name, steps in models[task].items()}
    plots.intervals(ours, "accuracy (%)", reported.rename(labels).to_dict(), ax=axes[task])
study.figure("b_figure7_accuracy", figure, "B Figure 7: test accuracy, with 95% intervals.", models)

# %% [markdown]
# ## Did the swarm help?
# The paper never tries its SVM without the swarm. So here is the same SVM on three simpler choices: all
# features, random subsets as large as the swarm's, and a *filter* that keeps the features which best tell the
# classes apart one at a time.
#
# We also make **a mistake on purpose**, and let the fitness see the test cells. The swarm tries hundreds of
# subsets, and keeps whichever suits those very cells.


# %%
def simpler_choices(search, ranking, subsets):
    """Sets of features to put in the place of one search's."""
    total, count = len(search.table), search.table["kept"].sum()
    random = np.random.RandomState(search.job.seed)
    return {
        "all features": [range(total)],
        "random subsets": [random.permutation(total)[:count] for _ in range(subsets)],
        "filter": [ranking.table["f"].nlargest(count).index],
    }


# %%
MISTAKE = "MISTAKE: swarm sees test cells"
leaky = study.compute(
    {t: [replace(search.job, judge="test") for search in control_searches[t]] for t in tasks}
)
rankings = study.compute({t: [cu.Rank(search.run) for search in control_searches[t]] for t in tasks})
jobs = {}
for task, method in control_methods.items():
    subsets = max(1, 5 // method.swarms)  # at least five for each backbone
    for search, ranking in zip(control_searches[task], rankings[task], strict=True):
        for name, choices in simpler_choices(search, ranking, subsets).items():
            fits = [cu.Classify(search.run, columns, "SVM", svm) for columns in choices]
            jobs.setdefault((task, name), []).extend(fits)
    jobs[task, MISTAKE] = method.classifiers(leaky[task])
controls = study.compute(jobs)

# %%
gains, rows = {task: {} for task in tasks}, []
for (task, name), results in controls.items():
    gains[task][name] = difference(outcomes(results), outcomes(classifiers[task, "SVM"]))
    row = {"task": task, "network": results[0].run.recipe.title, "features": name}
    row["accuracy"] = accuracy(outcomes(results)).value
    rows.append(row | gains[task][name].columns("less_the_swarm"))
show = {name: name for name in ("task", "network", "features", "accuracy")} | {"less_the_swarm": "gain"}
caption = (
    "The same SVM on other features. The gain is over the honest swarm, in points, with its 95% interval."
)
study.table("swarm_controls", pd.DataFrame(rows), caption, controls, show)

# %%
figure, axes = plots.panels(titles, height=2)
for task in tasks:
    plots.intervals(gains[task], "gain over the swarm (points)", line=0, ax=axes[task])
study.figure("swarm_controls_plot", figure, "Left of the line, the swarm is better. 95% intervals.", controls)

# %%
lines = []
for task in tasks:
    all_features = controls[task, "all features"]
    gain = difference(outcomes(classifiers[task, "SVM"]), outcomes(all_features))
    study.finding(f"b_{task}_swarm", gain, all_features)
    lines.append(
        f"- **{titles[task]}**, {control_methods[task].backbone.title}: the swarm's features are "
        f"{gain.sign('better than', 'worse than', 'not clearly apart from')} all features. "
        f"Seeing the test cells changes its accuracy by {gains[task][MISTAKE]} points."
    )
say("\n".join(lines))

# %% [markdown]
# Read these with one caution. With gamma fixed, the cubic kernel grows with the cube of the number of
# features, so dropping features also changes how closely the SVM fits its training cells. Random subsets
# share that effect, which makes them the fairest control. The tuned SVM shows how much the paper's settings
# matter for these features.
#
# Does one of the fitness's two terms drive the search alone? We repeat each task's first search with each
# term by itself. A term that did would give the same result as *both*.

# %%
terms = {
    "both": swarm,
    "hinge only": replace(swarm, size_cost=0.0),
    "size only": replace(swarm, hinge_weight=0.0),
}
jobs = {
    (task, term): [cu.Search(control_runs[task][0], terms[term], svm)] for task in tasks for term in terms
}
by_term = study.compute(jobs)
rows = []
for (task, term), (search,) in by_term.items():
    rows.append([task, term, 100 * search.table["kept"].mean(), search.notes["hinge"]])
table = pd.DataFrame(rows, columns=["task", "fitness", "percent_kept", "hinge_loss"])
show = {"task": "task", "fitness": "fitness", "percent_kept": "features kept, %", "hinge_loss": "hinge loss"}
study.table(
    "swarm_fitness_terms", table, "What the swarm finds under each term of its fitness.", by_term, show
)

# %% [markdown]
# ## Which scores are possible?
# An accuracy is a whole number of cells over the size of the test set. That lets us check a table.

# %%
rows = {}
for task, split_table in (("herlev2", "b2"), ("sipakmed2", "b1")):
    reported = papers.reported(f"b{TABLE_NUMBERS[task]}").loc["ViT-PSO-SVM", "accuracy"]
    for part in ("test", "validation"):
        count = papers.reported(split_table)[part].sum()
        right = round(reported / 100 * count)
        rows[task, part] = count, reported, right, f"{100 * right / count:.3f}"
possible = pd.DataFrame(rows, ["cells", "paper_accuracy", "nearest_count", "nearest_accuracy"]).T
caption = "The published accuracies beside the nearest that the paper's own split allows."
study.table("b_possible_scores", possible.rename_axis(["task", "part"]), caption, source=[])
study.finding("b_herlev_possible", float(possible.loc[("herlev2", "test"), "nearest_accuracy"]), source=[])

# %%
fits = possible[possible["paper_accuracy"] == possible["nearest_accuracy"].astype(float)]
say(
    f"An exact fit: {', '.join(f'the {part} cells of {task}' for task, part in fits.index) or 'none'}. "
    "A figure that fits only the validation set may have been measured there; we cannot tell from the text."
)

# %% [markdown]
# ## Beside other studies
# The paper ends by quoting other studies. Each has a test of its own, so the table is no fair ranking.

# %%
rows = []
for task in tasks:
    row = {"study": f"Ours, with {methods[task].backbone.title}", "task": task}
    rows.append(row | accuracy(outcomes(svms[task])).columns("accuracy"))
table = pd.concat([papers.reported("b10").reset_index(), pd.DataFrame(rows)])
show = {"task": "task", "study": "study", "paper_accuracy": "as reported", "accuracy": "ViT-PSO-SVM here"}
caption = "B Table 10: accuracy in percent. Other studies are as paper B quotes and numbers them."
study.table("b_table10_literature", table.sort_values("task", kind="stable"), caption, svms, show)
study.finish()

# %% [markdown]
# ## Exercises
# 1. Give the toy swarm 200 hidden bits, about as many as ViT-Tiny has features. How close does it get?
# 2. Set the swarm's `size_cost` to 0.5. How many features are kept, and what does the SVM lose?
# 3. Give every `Classify` among the controls `"LR"` as its classifier. Does the choice of features still matter?
# 4. Set the SVM's `C` to 10. Which tasks does that change, and why must the test cells not choose it?
