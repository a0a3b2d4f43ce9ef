"""Which of a model's answers is right for each class of a labelled set."""

from cervix_utils.data.collect import Collection
from cervix_utils.data.datasets import DATASETS
from cervix_utils.data.spelling import plain_label
from cervix_utils.deploy.model import Model
from cervix_utils.errors import CervixError, name_some


def match_classes(collection: Collection, model: Model, is_merged: bool) -> dict[str, int]:
    """For each of a set's own classes, the model's answer that is right for it.

    The first of these that fits decides: the name that `--merge` gave it, if the set `is_merged`; its own
    name; the model's fine class of that name; and a task of the public set that has such classes.
    """
    answers = {plain_label(name): label for label, name in enumerate(model.classes)}
    fine_answers = dict(zip(map(plain_label, model.fine_classes), model.outputs, strict=False))
    dataset = collection.cells.dataset
    known = _by_public_task(dataset.classes, answers) | fine_answers | answers

    matched, unmatched = {}, []
    for own, merged in zip(dataset.classes, dataset.task(collection.classes), strict=True):
        name = merged if is_merged else own
        if plain_label(name) in known:
            matched[own] = known[plain_label(name)]
        else:
            unmatched.append(name)
    if unmatched:
        raise CervixError(
            f"The model answers {name_some(model.classes)}, and has no class "
            f"{name_some(list(dict.fromkeys(unmatched)))}. Say which answer is right for each with --merge, "
            f'as in --merge "{model.classes[-1]}={unmatched[0]}".'
        )
    return matched


def _by_public_task(classes: tuple[str, ...], answers: dict[str, int]) -> dict[str, int]:
    """The answer for each class, if all are of a public set that has a task with the answers' names."""
    for dataset in DATASETS.values():
        if not set(map(plain_label, classes)) <= set(dataset.spellings):
            continue
        for task in dataset.tasks.values():
            if set(map(plain_label, task)) == set(answers):
                merged = dict(zip(dataset.classes, map(plain_label, task), strict=True))
                return {spelling: answers[merged[own]] for spelling, own in dataset.spellings.items()}
    return {}
