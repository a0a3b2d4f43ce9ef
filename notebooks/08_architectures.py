# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 08 · Is a small ViT as good as a large CNN?
#
# Paper A §4.6 says that ViT-Tiny matches or beats four convolutional networks (CNNs), with 24x fewer
# parameters, 15x less memory and 2.3x the throughput of the largest, VGG16.
#
# **You will learn** how to compare models fairly, and why parameters, memory and speed are three things.
#
# **Regenerates** A §4.6. **Run time** on two cores: about a minute under `quick`, which trains only the
# lightest CNN but measures the cost of all.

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
import pandas as pd

import cervix_utils as cu
from cervix_utils import Cost, Study, accuracy, architecture, difference, outcomes, papers, say

study = Study(profile, "08_architectures")
herlev = study.cells("herlev")

# %% [markdown]
# ## Accuracy under one recipe
# Every model starts from ImageNet weights and gets the same folds, epochs and settings. That is even-handed,
# but not neutral: the recipe was tuned for the ViT, and a CNN may want a higher rate or more epochs.

# %%
recipe = replace(study.profile.paper_a, epochs=study.profile.architecture_epochs)
models = [recipe.model, *study.profile.architectures]
recipes = {architecture(model).title: replace(recipe, model=model) for model in models}
results = study.cross_validate(herlev, recipes)

# %% [markdown]
# All models score the same cells, so we compare each CNN with the ViT cell by cell. That makes several tests, and
# one of them may pass by luck. Holm's method raises the p-values to allow for that.

# %%
vit, *cnns = results
scored = {name: outcomes(runs) for name, runs in results.items()}
accuracies = {name: accuracy(predictions) for name, predictions in scored.items()}
leads = {name: difference(scored[vit], scored[name]) for name in cnns}
p_values = pd.Series({name: lead.p for name, lead in leads.items()})
adjusted = pd.Series(cu.holm(p_values), index=cnns)

# %%
other_scores = cu.summarise(cu.score_runs(results))[["sensitivity", "specificity", "f1_normal", "auc"]]
rows = []
for name in results:
    row = {"model": name} | accuracies[name].columns("accuracy") | other_scores.loc[name].to_dict()
    if name in cnns:
        row |= leads[name].columns("vit_lead")
        row |= {"p_value": p_values[name], "p_holm": adjusted[name]}
    rows.append(row)
show = {"model": "model", "accuracy": "accuracy", "vit_lead": "the ViT's lead", "p_holm": "p, adjusted"}
caption = (
    f"A §4.6: accuracy in percent after {recipe.epochs} epochs, with 95% intervals. "
    "The lead is the ViT's accuracy less the CNN's, and its p-value is adjusted by Holm's method."
)
study.table("a_section4_6_accuracy", pd.DataFrame(rows), caption, show=show)

# %%
lines = []
for name, lead in leads.items():
    study.finding(f"a_vit_vs_{name}", lead, [results[vit], results[name]])
    place = lead.sign("ahead of", "behind", "not clearly apart from")
    lines.append(f"- {vit} is {place} **{name}**: {lead} points.")
say("\n".join(lines))
say(
    f"That is after {recipe.epochs} epochs at {recipe.size} px. Only the paper's 224 px and 15 epochs can "
    "settle its claims, as the order can change with the size."
)

# %% [markdown]
# ## What does each cost to use?
# *Throughput* is images a second in batches, and *latency* the wait for a single image. *Peak memory* counts
# the weights, the batch and the tensors alive at one time. These need no training, so we measure them at the
# paper's image size, on the networks as the timm library builds them, one at a time. On a CPU, each gets one
# core.

# %%
size = study.profile.cost_size
batch = study.profile.cost_batch
jobs = {}
for model in [recipe.model, *study.profile.cost_models]:
    jobs[architecture(model).title] = [Cost(model, size, batch, study.hardware)]
timed = study.compute(jobs)
costs = pd.concat([result.table for (result,) in timed.values()])
costs.index = pd.Index(timed, name="model")

# %%
headings = {
    "model": "model",
    "parameters_millions": "parameters (millions)",
    "paper_parameters_millions": "as published",
    "peak_memory_mb": "peak memory (MB)",
    "images_per_second": "throughput (images/s)",
    "latency_ms": "latency (ms)",
}
caption = f"A §4.6: the cost of inference at {size} px, in batches of {batch}."
study.table("a_section4_6_costs", papers.beside(costs, "a_costs"), caption, timed, headings)

# %% [markdown]
# The paper's three ratios are against the largest CNN.

# %%
largest = costs.drop(vit)["parameters_millions"].idxmax()
ratio = costs.loc[largest] / costs.loc[vit]
fewer_parameters = ratio["parameters_millions"]
less_memory = ratio["peak_memory_mb"]
more_throughput = 1 / ratio["images_per_second"]
study.finding("a_parameters", fewer_parameters, timed)
study.finding("a_memory", less_memory, timed)
study.finding("a_throughput", more_throughput, timed)
say(
    f"Against {largest}, {vit} has **{fewer_parameters:.1f}x** fewer parameters, **{less_memory:.1f}x** less "
    f"peak memory and **{more_throughput:.1f}x** the throughput."
)

# %% [markdown]
# Only the first ratio is a property of the models. The other two depend on the device, the batch and the
# precision, and the paper measured them on an A100 GPU.
#
# ## Does a higher cost buy accuracy?
# The best model would lie at the top left of all three panels.

# %%
names = [name for name in accuracies if name in costs.index]
figure, axes = plt.subplots(1, 3, figsize=(9.5, 3.2), sharey=True)
for ax, cost in zip(axes, ["parameters_millions", "peak_memory_mb", "latency_ms"], strict=True):
    for name, marker in zip(names, "osD^vPX*", strict=False):
        value, low, high = accuracies[name]
        ax.errorbar(costs.loc[name, cost], value, [[value - low], [high - value]], fmt=marker, label=name)
    ax.set(xlabel=headings[cost], xlim=(0, 1.08 * ax.get_xlim()[1]))
axes[0].set_ylabel("accuracy (%)")
axes[-1].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
caption = f"Accuracy at {recipe.size} px, with 95% intervals, against cost at {size} px."
study.figure("a_section4_6_accuracy_against_cost", figure, caption)
study.finish()

# %% [markdown]
# ## Exercises
# 1. Set `rate=1e-3` in `recipe`. Who gains, and what does that say about comparing under one recipe?
# 2. Set `batch = 1`. Which ratio moves most? Where does VGG16 keep its parameters?
# 3. Add `"resnet18.tv_in1k"` to `models`. How does it compare with the ViT?
