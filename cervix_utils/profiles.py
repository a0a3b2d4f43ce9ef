"""The profiles: how large each study is. No other code asks which one is running."""

import math
from dataclasses import dataclass, replace
from typing import Any

from cervix_utils.data.cells import Cells
from cervix_utils.data.windows import Window
from cervix_utils.errors import CervixError
from cervix_utils.experiments.paper_b import PaperB
from cervix_utils.experiments.selection import Swarm
from cervix_utils.training.catalogue import (
    ALEXNET,
    DENSENET,
    EFFICIENTNET,
    RESNET18,
    RESNET50,
    TOY_CNN,
    TOY_VIT,
    VGG16,
    VIT_BASE,
    VIT_TINY,
)
from cervix_utils.training.recipes import Recipe

HERLEV_CELLS = 917
# Our recipes, with the fewest and the most cells that their epochs suit. `Profile` has a property for each.
OUR_RECIPES = {"fast": (1500, 5000), "ours": (300, 5000), "transfer": (5000, math.inf)}
MOST_STRETCH = 4  # a small set trains for at most this many times a recipe's epochs
WARMUP_SHARE = 0.15  # of the epochs


@dataclass(frozen=True)
class Profile:
    """The sizes of all studies, and the recipes at those sizes. A notebook has it as `study.profile`.

    Parameters
    ----------
    name : str
        "paper", "cpu", "quick" or "smoke". docs/running.md compares them.
    size, folds, epochs, replications
        The image size of most runs, and the scale of paper A's studies. Comments below explain the others.

    Examples
    --------
    >>> study.profile.folds
    5
    >>> recipe = dataclasses.replace(study.profile.paper_a, batch=16)
    """

    name: str
    rank: int  # published results give way only to a profile of the same or a higher rank
    duration: str
    size: int  # of the images, in pixels
    large_size: int  # paper A's final choice runs once more at this size, and Grad-CAM explains that run
    large_epochs: int
    folds: int
    epochs: tuple[int, ...]  # the three lengths of paper A's grid
    replications: int
    a_model: str
    architectures: tuple[str, ...]  # the CNNs that notebook 08 trains
    architecture_epochs: int
    cost_models: tuple[str, ...]  # the CNNs that notebook 08 times, which takes no training
    cost_size: int
    cost_batch: int
    b_model: str
    b_baselines: tuple[str, ...]
    b_epochs: int
    b_seeds: int  # how often paper B's split of Herlev is drawn
    cnn_seeds: int  # how many of those splits train the CNNs
    swarms: int = 1  # on each of paper B's backbones
    b_full_size: tuple[str, ...] = ()  # tasks whose ViT, ViT-PSO-SVM and ResNet18 run at the paper's size
    b_full_controls: tuple[str, ...] = ()  # those of them whose other classifiers and controls do too
    a_same_steps: bool = False  # notebook 12 gives paper A's recipe Herlev's number of steps on a larger set
    our_epochs: int = 40
    fast_epochs: int = 24
    transfer_epochs: int = 10
    transfer_blocks: int = 6  # those of a ViT that `transfer` and `fast` keep
    split_seeds: int = 3  # of Herlev by cell, in notebook 10
    particles: int = 20
    generations: int = 30
    downloads: tuple[str, ...] = ("herlev", "sipakmed", "cric")  # any other is used only if it is on disk
    synthetic: bool = False

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Profile":
        """The reverse of `dataclasses.asdict`."""
        tuples: dict[str, Any] = {
            name: tuple(value) for name, value in values.items() if isinstance(value, list)
        }
        return cls(**values | tuples)

    @property
    def paper_a(self) -> Recipe:
        """Paper A's final choice: the winner of each of its tables."""
        return Recipe(
            model=self.a_model,
            size=self.size,
            epochs=max(self.epochs),
            batch=32,
            rate=1e-4,
            weight_decay=1e-4,
            smoothing=0.1,
            warmup_epochs=2,
            decay=0.9,
            augment=("flip",),
            class_weights=(0.7, 1.3),
            imagenet_statistics=True,
        )

    @property
    def paper_a_large(self) -> Recipe:
        """The same, as near to the paper's own size as this profile can afford."""
        return replace(self.paper_a, size=self.large_size, epochs=self.large_epochs)

    def paper_a_on(self, cells: Cells) -> Recipe:
        """Paper A's recipe for any data set. A larger one may get fewer epochs, but never fewer steps."""
        recipe = self.paper_a
        epochs = math.ceil(recipe.epochs * HERLEV_CELLS / len(cells))
        if not self.a_same_steps or epochs >= recipe.epochs:
            return recipe
        return replace(recipe, epochs=epochs, warmup_epochs=min(recipe.warmup_epochs, epochs // 2))

    @property
    def paper_b(self) -> PaperB:
        """Paper B's method: its backbone's recipe, its swarm and its SVM."""
        backbone = replace(
            self.paper_a,
            model=self.b_model,
            epochs=self.b_epochs,
            augment=("flip", "vertical flip"),
            crop=224 / 256,
            class_weights=None,
            imagenet_statistics=False,
        )
        return PaperB(backbone, Swarm(self.particles, self.generations), swarms=self.swarms)

    def b_splits(self, dataset: str) -> int:
        """How often paper B's split is drawn: once, as in the paper, except on the small Herlev set."""
        return self.b_seeds if dataset == "herlev" else 1

    def for_b_task(self, task: str, controls: bool = False) -> "Profile":
        """The profile for the main rows, or for the controls, of one of paper B's tasks, such as "herlev2".

        A task at the paper's size takes hours of a CPU, so a profile can afford it for some tasks only.
        """
        if task in self.b_full_controls:
            return PAPER
        if task in self.b_full_size and not controls:
            return replace(PAPER, swarms=self.swarms)
        return self

    @property
    def ours(self) -> dict[str, Recipe]:
        """Three networks whose logits are averaged: two on the nucleus, and one on the whole crop."""
        colour = Recipe(
            model=self.a_model,
            size=min(self.size, 96),  # more pixels gained nothing
            epochs=self.our_epochs,
            batch=32,
            rate=2e-4,
            weight_decay=0.05,
            smoothing=0,
            warmup_epochs=_warmup_for(self.our_epochs),
            decay=1,
            cosine=True,
            augment=("flip", "turn", "colour"),
            window=Window(19.3, on_nucleus=True, periphery=1),
            balance=0.5,
            drop_path=0.1,
            views=4,
        )
        grey = replace(colour, grey=True, standardise=True, augment=(*colour.augment, "focus"))
        whole = replace(
            colour,
            window=None,
            size=128 if self.size >= 96 else self.size,
            augment=("flip", "vertical flip", "colour", "affine"),
        )
        return {"colour": colour, "grey": grey, "whole": whole}

    @property
    def fast(self) -> dict[str, Recipe]:
        """The networks of `ours`, each with half its blocks, fewer epochs and one view."""
        ours = self.ours
        ours["colour"] = replace(ours["colour"], augment=("flip", "turn", "focus", "stain"))
        lighter: dict[str, Any] = {
            "blocks": self.transfer_blocks,
            "size": ours["colour"].size,
            "epochs": self.fast_epochs,
            "warmup_epochs": _warmup_for(self.fast_epochs),
            "rate": 4e-4,
            "views": 1,
        }
        return {name: replace(network, **lighter) for name, network in ours.items()}

    @property
    def transfer(self) -> dict[str, Recipe]:
        """The networks of the recipe for other laboratories. Notebook 12 shows how it was chosen."""
        colour = replace(
            self.ours["colour"],
            blocks=self.transfer_blocks,
            epochs=self.transfer_epochs,
            warmup_epochs=1,
            rate=4e-4,
            augment=("flip", "turn", "focus", "stain", "zoom", "outline"),
            merged_loss=1,
        )
        return {"colour": colour}

    def networks(self, recipe: str, cells: Cells) -> dict[str, Recipe]:
        """The networks of one of our recipes, such as "transfer", with the epochs that suit these cells."""
        return stretched(getattr(self, recipe), recipe, len(cells))


def _warmup_for(epochs: int) -> int:
    """How many of a training's epochs warm up."""
    return max(1, round(WARMUP_SHARE * epochs))


def stretched(networks: dict[str, Recipe], recipe: str, cells: int) -> dict[str, Recipe]:
    """More epochs for few cells, and fewer for many, keep the number of steps within reason."""
    fewest, most = OUR_RECIPES[recipe]
    usual_cells = min(max(cells, fewest), most)
    stretch = min(MOST_STRETCH, usual_cells / cells)
    suited = dict(networks)
    for name, network in networks.items():
        epochs = max(2, round(network.epochs * stretch))
        if epochs != network.epochs:
            suited[name] = replace(network, epochs=epochs, warmup_epochs=_warmup_for(epochs))
    return suited


PAPER = Profile(
    name="paper",
    rank=3,
    duration="an estimated hour on an H100, and weeks without a GPU",
    size=224,
    large_size=224,
    large_epochs=15,
    folds=5,
    epochs=(5, 10, 15),
    replications=10,
    a_model=VIT_TINY,
    architectures=(RESNET50, EFFICIENTNET, VGG16, DENSENET),
    architecture_epochs=15,
    cost_models=(RESNET50, EFFICIENTNET, VGG16, DENSENET),
    cost_size=224,
    cost_batch=32,
    b_model=VIT_BASE,
    b_baselines=(DENSENET, VGG16, RESNET18, ALEXNET),
    b_epochs=10,
    b_seeds=5,
    cnn_seeds=5,
    swarms=10,
)
CPU = replace(
    PAPER,
    name="cpu",
    rank=2,
    duration="an estimated 15 to 35 hours on two cores",
    size=96,
    replications=3,
    architecture_epochs=5,
    b_model=VIT_TINY,
    b_epochs=5,
    b_seeds=3,
    cnn_seeds=1,
    swarms=1,
    a_same_steps=True,
    b_full_size=("herlev2", "sipakmed5"),
)
QUICK = replace(
    CPU,
    name="quick",
    rank=1,
    duration="under an hour on two cores",
    size=32,
    large_size=64,
    folds=3,
    epochs=(2, 4, 6),
    replications=2,
    architectures=(EFFICIENTNET,),
    architecture_epochs=6,
    cost_batch=4,
    b_baselines=(RESNET18,),
    b_epochs=3,
    b_seeds=2,
    b_full_size=(),
    our_epochs=6,
    fast_epochs=3,
    transfer_epochs=2,
    split_seeds=1,
    generations=10,
    downloads=("herlev",),
)
SMOKE = replace(
    QUICK,
    name="smoke",
    rank=0,
    duration="about 2 minutes on two cores",
    size=16,
    large_size=32,
    large_epochs=3,
    epochs=(1, 2, 3),
    a_model=TOY_VIT,
    architectures=(TOY_CNN,),
    architecture_epochs=3,
    cost_models=(TOY_CNN,),
    cost_size=32,
    b_model=TOY_VIT,
    b_baselines=(TOY_CNN,),
    our_epochs=2,
    fast_epochs=2,
    transfer_blocks=1,
    swarms=2,
    particles=4,
    generations=3,
    downloads=(),
    synthetic=True,
)
PROFILES = {profile.name: profile for profile in (PAPER, CPU, QUICK, SMOKE)}
PUBLISHED = "published"  # not a size of study: it reads results/, and each notebook's profile with it


def profile_named(name: str) -> Profile:
    if name not in PROFILES:
        raise CervixError(f"There is no profile {name!r}. Choose {', '.join(PROFILES)} or {PUBLISHED}.")
    return PROFILES[name]
