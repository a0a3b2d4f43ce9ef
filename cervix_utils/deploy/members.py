"""The networks that `train` fits to a user's cells, for each `--recipe` and `--model`."""

from dataclasses import replace

from cervix_utils.data.collect import Collection
from cervix_utils.data.spelling import plain
from cervix_utils.profiles import OUR_RECIPES, Profile, stretched
from cervix_utils.training.models import fitting_size
from cervix_utils.training.recipes import Recipe

RECIPES = (*OUR_RECIPES, "paper_a", "paper_b")  # the first is the default
FAST_FOLDS = 3  # folds only judge a model, so `fast` saves on them, and not on the final training


def usual_folds(recipe: str, profile: Profile) -> int:
    """The number of folds in which a recipe is cross-validated, unless the user chooses it."""
    return min(FAST_FOLDS, profile.folds) if recipe == "fast" else profile.folds


def members_of(recipe: str, profile: Profile, model: str | None = None) -> dict[str, Recipe]:
    """The recipe of each network, before any cell is seen. A `model` replaces the recipe's own backbone."""
    if recipe in OUR_RECIPES:
        members = getattr(profile, recipe)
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
    if recipe in OUR_RECIPES:  # they learn the cells' own classes
        outputs = cells.merging(len(cells.dataset.classes), collection.classes)
        return stretched(members, recipe, len(cells)), outputs
    member = members[recipe]
    if member.class_weights and list(map(plain, collection.names)) != ["normal", "abnormal"]:
        member = replace(member, class_weights=None, balance=1)  # A's weights, less its leaning to "normal"
    return {recipe: member}, list(range(collection.classes))
