"""The networks that `train` fits to a user's cells, for each `--recipe` and `--model`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from cervix_utils.data.collect import Collection
from cervix_utils.data.spelling import plain
from cervix_utils.profiles import Profile
from cervix_utils.training.models import fitting_size
from cervix_utils.training.recipes import Recipe

MOST_STRETCH = 4  # a small set trains for at most this many times a recipe's epochs
WARMUP_SHARE = 0.15  # of the epochs, once they are stretched


class Tuned(NamedTuple):
    """A recipe of ours, and the numbers of cells that its epochs suit. It learns the cells' own classes."""

    members: Callable[[Profile], dict[str, Recipe]]
    fewest_cells: float
    most_cells: float


TUNED = {
    "ours": Tuned(lambda profile: profile.ours, 300, 5000),
    "transfer": Tuned(lambda profile: profile.transfer, 5000, math.inf),
}
RECIPES = (*TUNED, "paper_a", "paper_b")  # the first is the default


def members_of(recipe: str, profile: Profile, model: str | None = None) -> dict[str, Recipe]:
    """The recipe of each network, before any cell is seen. A `model` replaces the recipe's own backbone."""
    if recipe in TUNED:
        members = TUNED[recipe].members(profile)
    else:
        members = {recipe: profile.paper_a if recipe == "paper_a" else profile.paper_b.backbone}
    if model:
        members = {name: _on_backbone(member, model) for name, member in members.items()}
    return members


def _on_backbone(member: Recipe, model: str) -> Recipe:
    """How many blocks to keep was chosen for the recipe's own ViT, so another network stays whole."""
    if model == member.model:
        return member
    return replace(member, model=model, size=fitting_size(model, member.size), blocks=0)


def suited(
    recipe: str, members: dict[str, Recipe], collection: Collection
) -> tuple[dict[str, Recipe], list[int]]:
    """The members as they suit these cells, and the class that each of their outputs stands for."""
    cells = collection.cells
    if tuned := TUNED.get(recipe):
        usual_cells = min(max(len(cells), tuned.fewest_cells), tuned.most_cells)
        stretch = min(MOST_STRETCH, usual_cells / len(cells))
        stretched = {name: _stretched(member, stretch) for name, member in members.items()}
        return stretched, cells.merging(len(cells.dataset.classes), collection.classes)
    member = members[recipe]
    if member.class_weights and list(map(plain, collection.names)) != ["normal", "abnormal"]:
        member = replace(member, class_weights=None, balance=1)  # A's weights, less its leaning to "normal"
    return {recipe: member}, list(range(collection.classes))


def _stretched(member: Recipe, stretch: float) -> Recipe:
    """More epochs for few cells, and fewer for many, keep the number of steps within reason."""
    epochs = max(2, round(member.epochs * stretch))
    if epochs == member.epochs:
        return member
    return replace(member, epochs=epochs, warmup_epochs=max(1, round(WARMUP_SHARE * epochs)))
