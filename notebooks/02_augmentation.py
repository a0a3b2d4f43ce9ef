# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 02 · Does augmentation help?
#
# With so few cells, a network soon knows each one by heart. *Augmentation* changes every image a little each
# time it is shown, in ways that keep its class. Paper A tries flips, small random changes of colour (*colour
# jitter*), and small turns, shifts and zooms (*affine transforms*).
#
# **You will learn** the training loop behind every result here, how to run many trainings as one study, and
# how to tell a difference from noise.
#
# **Regenerates** A Table 1. **Run time** on two cores: about 2 minutes under `quick`.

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

import cervix_utils as cu
from cervix_utils import Split, Study, accuracy, difference, outcomes, papers, plots, say

study = Study(profile, "02_augmentation")
herlev = study.cells("herlev")
by_cell = Split("cell", study.profile.folds)

# %% [markdown]
# What do paper A's augmentations do to a cell? Each picture is one random draw, as training makes it.

# %%
sample = plots.cric_sample()
rows = {}
for name, (original, *draws) in sample.augmented().items():
    rows[name] = [(original, "the cell")]
    rows[name] += [(pixels, f"draw {number}") for number, pixels in enumerate(draws, start=1)]
caption = "Paper A's augmentations, on one abnormal cell." + plots.credit(sample)
study.figure("augmentation_examples", plots.gallery(sample, lambda: rows), caption, sample)

# %% [markdown]
# The changes are mild, and a flip is drawn only half the time. The affine transform leaves black corners that
# no real cell has.
#
# A *recipe* holds every choice of one training. This is paper A's final one, at this profile's size. Each of
# our studies varies one thing around it. `help(cu.Recipe)` explains every setting.

# %%
final = study.profile.paper_a
final

# %% [markdown]
# ## The plain loop
# Here is one training, as you might write it. First, the cells become one tensor of normalised squares.


# %%
def as_tensor(cells, size):
    import timm
    import torch
    from torchvision.transforms import v2

    prepare = v2.Compose(
        [
            v2.ToImage(),
            v2.Resize((size, size)),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    return torch.stack([prepare(cells.image(cell)) for cell in range(len(cells))])


# %% [markdown]
# Each step shows the network a *batch* of training cells, measures its errors with the *loss*, and moves its
# weights a little towards a lower loss. An *epoch* is one pass over the training cells. The function returns
# the accuracy on the held-out cells. (This batch is a random handful of cells. It has nothing to do with
# Herlev's batches of related cells in notebook 01.)


# %%
def plain_loop(cells, recipe, train, test):
    import timm
    import torch
    from torchvision.transforms import v2

    images, labels = as_tensor(cells, recipe.size), torch.tensor(cells.labels(2))
    flip = v2.RandomHorizontalFlip()
    model = timm.create_model(recipe.model, pretrained=True, num_classes=2, img_size=recipe.size)
    optimiser = torch.optim.AdamW(model.parameters(), recipe.rate, weight_decay=recipe.weight_decay)
    class_weights = torch.tensor(recipe.loss_weights(cells.labels(2)[train])).float()  # see notebook 03
    loss_function = torch.nn.CrossEntropyLoss(class_weights, label_smoothing=recipe.smoothing)
    batches = torch.utils.data.DataLoader(train, recipe.batch, shuffle=True, drop_last=True)

    for epoch in range(recipe.epochs):
        for step, batch in enumerate(batches):
            optimiser.param_groups[0]["lr"] = recipe.rate * recipe.rate_factor(epoch, step, len(batches))
            augmented = torch.stack([flip(image) for image in images[batch]])
            loss = loss_function(model(augmented), labels[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    model.eval()
    with torch.no_grad():
        predictions = model(images[test]).argmax(dim=1)
    correct = predictions == labels[test]
    return 100 * correct.float().mean().item()


# %%
try_it = False  # True trains one fold here and now; it needs real cells
if try_it:
    train, test, _ = by_cell.parts(herlev, fold=0)
    print(plain_loop(herlev, final, train, test))

# %% [markdown]
# ## The same loop, many times
# One training on one fold is a *run*. The package's *engine* takes the same steps as the loop above, but
# trains several runs side by side and stores each one's held-out predictions. So a run is trained only once,
# in whichever notebook asks first, and an interrupted study goes on where it stopped.
#
# A run's network is dropped unless we ask to keep its weights. Later notebooks look into the networks of the
# final recipe, so we keep those, and they need not be trained again.

# %%
runs = cu.every_fold(herlev, 2, by_cell, final, keep=["weights"])
trained = study.compute({"final": runs})
say(f"The final recipe scores {accuracy(outcomes(trained['final']))} percent on the held-out cells.")

# %% [markdown]
# The paper's Table 1 needs such runs for every augmentation, and `cross_validate` makes them. We add a
# control that the paper lacks: no augmentation at all.

# %%
recipes = {
    "none": replace(final, augment=()),
    "flip": replace(final, augment=("flip",)),
    "colour": replace(final, augment=("colour",)),
    "affine": replace(final, augment=("affine",)),
    "flip + colour": replace(final, augment=("flip", "colour")),
    "flip + affine": replace(final, augment=("flip", "affine")),
    "colour + affine": replace(final, augment=("colour", "affine")),
    "flip + colour + affine": replace(final, augment=("flip", "colour", "affine")),
}
results = study.cross_validate(herlev, recipes)

# %%
table = cu.summarise(cu.score_runs(results))
show = {
    "config": "augmentation",
    "accuracy": "accuracy",
    "paper_accuracy": "paper's accuracy",
    "precision_normal": "precision",
    "recall_normal": "recall",
    "f1_normal": "F1",
    "note": "note",
}
caption = (
    "A Table 1: augmentations. Percent, as the mean ± 1.96 standard errors over folds. "
    "Precision, recall and F1 are those of the normal class."
)
study.table("a_table1_augmentation", papers.beside(table, "a1"), caption, show=show)

# %% [markdown]
# *Recall* is the share of a class that the model finds, *precision* the share of its calls for that class
# that are right, and *F1* their harmonic mean. Notebook 03 shows why we give them for the normal class.
#
# ## Is any of that more than noise?
# Every row was scored on the same cells, so we can compare them cell by cell. Cells that are hard for every
# model then cancel out. Each difference is in percentage *points*, and has a *95% interval*: the range of
# true differences that our results are compatible with. If it crosses zero, we cannot tell which row is
# better.

# %%
predictions = {name: outcomes(results[name]) for name in recipes}
gains = {name: difference(predictions[name], predictions["none"]) for name in recipes if name != "none"}
figure = plots.intervals(gains, "accuracy gained over no augmentation (points)", line=0)
study.figure("augmentation_gains", figure, "Paired differences, with 95% intervals.")

# %%
best = table["accuracy"].idxmax()
clearly_better = [name for name, gain in gains.items() if gain.low > 0]
over_colour = difference(predictions["flip"], predictions["colour"])
reported = papers.reported("a1")["accuracy"]
say(
    f"Our highest row is **{best}**, at {accuracy(predictions[best])} percent; the paper's is flip. "
    f"Clearly better than no augmentation: {', '.join(clearly_better) or 'none of them'}. "
    f"Over colour jitter, flip gains {over_colour} points here, and "
    f"{reported['flip'] - reported['colour']:.1f} in the paper."
)

# %% [markdown]
# Each interval allows for two kinds of luck: which of Herlev's batches we happen to have, and how each
# training went. Last, we record our measurements of the paper's claims for the scorecard in notebook 11.

# %%
study.finding("a_flip", accuracy(predictions["flip"]))
study.finding("a_flip_over_colour", over_colour)
study.finding("a_flip_over_affine", difference(predictions["flip"], predictions["affine"]))
study.finding("a_all_three", difference(predictions["flip + colour + affine"], predictions["flip"]))
study.finish()

# %% [markdown]
# ## Exercises
# 1. A cell on a slide has no up or down. Add a row "both flips" to `recipes`, with `augment=("flip",
#    "vertical flip")`, and run on. Only the new row is trained.
# 2. Set `try_it = True`, and compare the plain loop's accuracy with `cu.score_runs(trained)`. Why is it not
#    equal?
# 3. Augmentation pays most in long trainings. Double `final`'s epochs with `replace`: do the gains grow?
