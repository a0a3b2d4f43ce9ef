# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 01 · The cells, and how they are split
#
# Two papers classify single cells from Pap smears. **Paper A** tunes a small Vision Transformer (ViT) on the
# Herlev data set. **Paper B** lets a *particle swarm*, a kind of random search, choose among a ViT's
# features, and classifies those with a support vector machine (SVM). It uses SIPaKMeD and Herlev. We add a
# third data set, CRIC, which neither paper uses.
#
# Every notebook starts by naming a *profile*, which sets the size of its study. `quick` is small enough for a
# laptop, `paper` is the papers' own size, and `published` reads our stored results and needs no data.
#
# **You will learn** what the cells look like, why a score needs a baseline, how folds work, and what a ViT
# does with an image.
#
# **Regenerates** A §4.1 and Figures 2 and 3; B Tables 1, 2 and 5, and Figures 1–4 and 6.
# **Run time:** under a minute. Nothing is trained.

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
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from PIL import Image

from cervix_utils import Split, Study, diagrams, papers, plots, say

study = Study(profile, "01_data")
herlev, sipakmed = study.cells("herlev"), study.optional_cells("sipakmed")
cric, sample = study.optional_cells("cric"), plots.cric_sample()

# %% [markdown]
# ## What is in the data?
# Herlev and SIPaKMeD consist of *crops*, which are small images of one cell each. A set's *manifest* is a
# table with a row for each cell. Both papers merge Herlev's seven classes into two: normal and abnormal.

# %%
herlev.manifest[["name", "label", "width", "height", "field", "batch"]].head(3)

# %%
names = np.array(herlev.class_names(2))
manifest = herlev.manifest.assign(two_classes=names[herlev.labels(2)])
by_class = manifest.groupby(["label", "two_classes"], sort=False)
table = by_class.agg(cells=("name", "size"), median_width=("width", "median"), batches=("batch", "nunique"))
show = {"label": "class", "two_classes": "counts as", "cells": "cells", "median_width": "median width, px"}
study.table("a_section4_1_dataset", table.astype(int), "A §4.1: Herlev's classes.", herlev, show)

# %%
normal_share = 100 * np.mean(herlev.labels(2) == 0)
study.finding("a_normal_share", normal_share, herlev)
say(
    f"**{normal_share:.1f}%** of the cells are normal; paper A gives 27.8%. A model that always answers "
    f'"abnormal" is right for **{100 - normal_share:.1f}%** of them. Read every accuracy against that.'
)

# %% [markdown]
# What do the cells look like? Herlev's and SIPaKMeD's may not be redistributed. So the published notebook shows
# a `sample` of CRIC's in their place, and with the data on disk you see the papers' own.


# %%
def random_cells(cells, draw):
    """Four cells of each class, each with its size. They are the same on every run, and others in each draw."""
    pictures = {}
    for label, rows in cells.manifest.groupby("label", sort=False):
        drawn = rows.sample(frac=1, random_state=0).iloc[4 * draw : 4 * draw + 4]
        pictures[label] = [
            (cells.image(row.Index), f"{row.width} × {row.height} px") for row in drawn.itertuples()
        ]
    return pictures


def show_classes(name, number, cells, draw):
    shown = cells if cells.has_pixels else sample
    figure = plots.gallery(shown, lambda: random_cells(shown, draw), in_place_of=cells)
    caption = f"B Figure {number}: random {shown.dataset.title} cells of each class."
    study.figure(name, figure, caption + plots.credit(shown, cells, "B"), shown)


# %%
show_classes("b_figure3_herlev", 3, herlev, draw=0)
if sipakmed:
    show_classes("b_figure2_sipakmed", 2, sipakmed, draw=1)

# %% [markdown]
# Cytologists look at the nucleus: in an abnormal cell it is darker, and large for its cell. The crops also
# differ in plain size, and a model could use that.

# %%
figure, ax = plt.subplots()
sns.scatterplot(manifest, x="width", y="height", hue="two_classes", palette=plots.CLASS_COLOURS, s=14, ax=ax)
ax.set(xlabel="width of the crop (pixels)", ylabel="height of the crop (pixels)")
ax.legend(title=None)
study.figure("data_crop_sizes", figure, "The size of each Herlev crop.", herlev)

# %% [markdown]
# ## A third laboratory: CRIC
# A microscope does not deliver crops. It shows whole *fields*, in which cells overlap and lie among white
# blood cells. CRIC is like that: its authors marked cells with a point on the nucleus, and we cut a square of
# 40 µm around each. So all its crops have one size, and their size says nothing about their class.

# %%
field, marks = sample.field()
caption = "One field of CRIC, with its marked cells. Blue is normal, and orange abnormal." + plots.credit(
    sample
)
study.figure("data_cric_field", plots.marked_field(sample, field, marks), caption, sample)
if herlev.has_pixels:  # otherwise these cells stand above
    figure = plots.gallery(sample, lambda: random_cells(sample, draw=0))
    study.figure("data_cric_cells", figure, "Random CRIC cells of each class." + plots.credit(sample), sample)

# %% [markdown]
# CRIC's classes are those of the *Bethesda system*, which laboratories use in their reports. The first is
# normal, and the other five count as abnormal.
#
# | class | meaning |
# | --- | --- |
# | NILM | negative for intraepithelial lesion or malignancy |
# | ASC-US | atypical squamous cells of undetermined significance |
# | LSIL | low-grade squamous intraepithelial lesion |
# | ASC-H | atypical squamous cells, where HSIL cannot be excluded |
# | HSIL | high-grade squamous intraepithelial lesion |
# | SCC | squamous cell carcinoma |

# %%
if cric:
    marked = cric.manifest.assign(two_classes=names[cric.labels(2)])
    by_class = marked.groupby(["label", "two_classes"], sort=False)
    table = by_class.agg(cells=("name", "size"), fields=("field", "nunique"))
    show = {"label": "class", "two_classes": "counts as", "cells": "cells", "fields": "fields that have one"}
    study.table("data_cric_classes", table, "CRIC's classes, in this copy.", cric, show)

# %%
if cric:
    is_mixed = marked.groupby("field")["two_classes"].nunique() == 2
    say(
        f"This copy has {len(cric):,} cells in {len(is_mixed)} fields, and **{100 * np.mean(cric.labels(2) == 0):.1f}%** "
        f"of them are normal. {is_mixed.sum()} fields hold both normal and abnormal cells, so there a field's stain "
        "cannot tell them apart. Notebook 12 tests the papers' conclusions on these cells."
    )

# %% [markdown]
# ## Which cells score a model?
# A network can learn a thousand cells by heart, so it must be scored on cells that were *held out* from its
# training. Paper A uses *cross-validation*. The cells are dealt into parts called *folds*, and each fold is
# scored by a model that was trained on the others, so every cell is scored once. The folds are *stratified*,
# which means that each gets the same mix of classes.

# %%
split = Split("cell", study.profile.folds)
rows = []
for fold in range(split.folds):
    train, test, _ = split.parts(herlev, fold)
    normal = np.sum(herlev.labels(2)[test] == 0)
    rows.append({"fold": fold, "train": len(train), "held_out": len(test), "normal": normal})
show = {"fold": "fold", "train": "training cells", "held_out": "held-out cells", "normal": "of those, normal"}
study.table("data_folds", pd.DataFrame(rows), f"Herlev's folds by {split.by}.", herlev, show)

# %% [markdown]
# Paper B splits its cells only once: 70% to train, 25% to test, and 5% to make choices on (*validation*). Do
# we get the counts that it reports?


# %%
def holdout_counts(cells, classes):
    """The cells of each class in each part of paper B's split."""
    labels = cells.labels(classes)
    train, test, validation = Split("holdout").parts(cells)
    parts = {"train": train, "test": test, "validation": validation}
    counts = {name: np.bincount(labels[part], minlength=classes) for name, part in parts.items()}
    return pd.DataFrame(counts, pd.Index(cells.class_names(classes), name="class"))


# %%
show = {"class": "class"}
for part in ("train", "test", "validation"):
    show |= {part: part, f"paper_{part}": f"paper's {part}"}
if sipakmed:
    counts = holdout_counts(sipakmed, 5)
    caption = "B Table 1: the cells in each part of SIPaKMeD's split."
    study.table("b_table1_sipakmed_split", papers.beside(counts, "b1"), caption, sipakmed, show)
    study.finding("b_sipakmed_test", counts["test"].sum(), sipakmed)

# %%
counts = holdout_counts(herlev, 2)
caption = "B Table 2: the cells in each part of Herlev's split."
study.table("b_table2_herlev_split", papers.beside(counts, "b2"), caption, herlev, show)
study.finding("b_herlev_normal", counts.loc["normal"].sum(), herlev)


# %%
def class_totals(table):
    normal, abnormal = table.sum(axis=1)
    return f"{normal} normal and {abnormal} abnormal cells"


printed = papers.reported("b2")
swapped = printed.assign(train=printed["train"].to_numpy()[::-1])
say(
    f"The paper's rows add up to {class_totals(printed)}. With its two training counts swapped they add up "
    f"to {class_totals(swapped)}, and the data has {class_totals(counts)}. Two entries seem to have changed "
    "places."
)

# %% [markdown]
# ### Cells come in families
# Both papers deal out single cells. But SIPaKMeD's cells were cut from larger *parent* images, and Herlev's
# file names fall into *fields* and wider *batches* (our reading of the names; there are no patient ids).
# CRIC's cells share their fields too. We call such a family a *group*. Its cells have the same stain and
# lighting, so a model may recognise the group and not the disease. How many test cells have a relative among
# the training cells?

# %%
families = [(herlev, "field"), (herlev, "batch")]
if sipakmed:
    families.append((sipakmed, "parent"))
if cric:
    families.append((cric, "field"))
rows = []
for cells, by in families:
    groups = cells.groups(by)
    train, test, _ = Split("holdout").parts(cells)
    has_relative = np.isin(groups[test], groups[train])
    rows.append([cells.dataset.title, by, len(set(groups)), 100 * has_relative.mean()])
table = pd.DataFrame(rows, columns=["data_set", "group", "groups", "with_a_relative_in_training"])
study.table("data_relatives", table, "Test cells of paper B's split with a relative, in percent.")

# %% [markdown]
# Notebook 09 measures what that does to the scores. It is also why our intervals count groups, not cells.
#
# ## What does the model see?
# Paper A stretches each crop to a square. Paper B stretches it a little further, keeps the centre, and
# flips it at random while training. Both then subtract a mean from each colour and divide by a deviation.

# %%
recipe = study.profile.paper_b.backbone
outer = round(recipe.size / recipe.crop)
steps = {
    "horizontal flip": 0.5,
    "vertical flip": 0.5,
    "resize": outer,
    "centre crop": recipe.size,
    "normalisation": "the checkpoint's mean and deviation",
}
table = pd.Series(steps, name="value").astype(str).rename_axis("step").to_frame()
show = {"step": "step", "value": "ours", "paper_value": "paper"}
caption = "B Table 5: the preprocessing. A flip has a probability, and sizes are in pixels."
study.table("b_table5_preprocessing", papers.beside(table, "b5"), caption, show=show)

# %%
papers_cells = sipakmed or herlev
shown = papers_cells if papers_cells.has_pixels else sample


def each_step():
    """The data set's first and last cell, after each step."""
    pictures = {}
    for cell in (0, len(shown) - 1):
        pixels = shown.image(cell)
        resized = Image.fromarray(pixels).resize((outer, outer), Image.Resampling.BILINEAR)
        pictures[shown.manifest["label"][cell]] = [
            (pixels, "original"),
            (np.fliplr(pixels), "horizontal flip"),
            (np.flipud(pixels), "vertical flip"),
            (np.asarray(resized), f"resize to {outer}"),
            (recipe.view(pixels, shown.dataset.pixel_size), f"centre crop of {recipe.size}"),
        ]
    return pictures


figure = plots.gallery(shown, each_step, in_place_of=papers_cells)
caption = "B Figure 6: each step of the preprocessing." + plots.credit(shown, papers_cells, "B")
study.figure("b_figure6_transforms", figure, caption, shown)

# %% [markdown]
# ## What is a Vision Transformer?
# A ViT cuts the image into patches of 16 × 16 pixels, and turns each into a vector called a *token*. One more
# token, the *class token*, belongs to no patch. The tokens pass through a series of *blocks*, in each of
# which every token gathers information from the others (*attention*). At the end, the numbers in the class
# token are the image's *features*, and a last layer, the *head*, turns them into a score for each class.
#
# We do not start from random weights. We *fine-tune* a network that was trained on ImageNet's photographs.


# %%
def draw_vit(width, heads, last):
    model = [
        "Image\n224 × 224 × 3",
        "Patches\n196 of 16 × 16",
        f"Embedding\n{width} numbers each",
        "Class token\nand positions added",
        f"12 blocks\n{heads} attention heads",
        last,
    ]
    block = [
        "Tokens",
        "Layer norm",
        "Attention\neach token gathers\nfrom all others",
        "Add\nthe block's input",
        "Layer norm,\nthen a two-layer MLP\non each token",
        "Add\nthe result so far",
    ]
    return diagrams.flow({"The model": model, "One block": block}, skips=[(0, 3), (3, 5)])


# %%
figure = draw_vit(width=192, heads=3, last="Linear head\nnormal or abnormal")
study.figure("a_figure3_vit", figure, "A Figure 3: ViT-Tiny at the paper's image size.")
figure = draw_vit(width=768, heads=12, last="Features\nthe class token, for\nthe head or the swarm")
study.figure("b_figure4_vit", figure, "B Figure 4: ViT-B/16, our reading of the paper's backbone.")

# %% [markdown]
# ## The road ahead
# Notebooks 02 to 08 follow the papers' steps, which are drawn below. Notebook 09 asks whether the models work
# on other slides, 10 builds a better recipe, and 12 takes the models to other laboratories. Notebook 11
# judges each of the papers' claims, and 13 is a template for a study of your own.

# %%
stages = [
    "Data\nHerlev, two classes,\nstratified folds",
    "Augmentation\nseven choices\n(notebook 02)",
    "Class weights\nfive cases\n(notebook 03)",
    "Training\ngrid and replications\n(notebooks 04, 05)",
    "Grad-CAM\nwhere it looks\n(notebook 07)",
]
study.figure("a_figure2_workflow", diagrams.flow({"Paper A": stages}), "A Figure 2: the workflow.")

# %%
stages = [
    "Data\nSIPaKMeD and Herlev,\nsplit 70/25/5",
    "Preprocessing\nflip, resize, crop",
    "Models\nCNNs, ViT and\nViT-PSO (notebook 06)",
    "Scores\naccuracy, precision,\nrecall, F1",
    "Grad-CAM\nwhere it looks\n(notebook 07)",
]
study.figure("b_figure1_steps", diagrams.flow({"Paper B": stages}), "B Figure 1: the main steps.")
study.finish()

# %% [markdown]
# ## Exercises
# 1. Change `Split("cell", ...)` to `Split("batch", ...)`. Why do the folds no longer have equal sizes?
# 2. Paper B's validation set has very few Herlev cells. By how much does one error move its accuracy?
# 3. Pick a width from the scatter plot, and call every wider cell normal. How accurate is that rule?
