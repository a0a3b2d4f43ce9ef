"""What a model is worth, in the words that the screen and the report lead with."""

from typing import Any

from cervix_utils.data.words import names_normal
from cervix_utils.deploy.backing import Backing
from cervix_utils.errors import name_some


def positive_class(names: list[str]) -> int:
    """Of two classes, the one whose recall is the sensitivity: the second, unless it is named as normal."""
    first, second = map(names_normal, names)
    return 0 if second and not first else 1


def recall_titles(names: list[str]) -> dict[str, str]:
    """What each class's recall is called, in the order in which to show them."""
    if len(names) > 2:
        return {name: f"Recall of {name}" for name in names}
    positive, negative = names[positive_class(names)], names[1 - positive_class(names)]
    return {positive: f"Sensitivity (recall of {positive})", negative: f"Specificity (recall of {negative})"}


def verdict(scores: dict[str, Any], backing: list[Backing]) -> str:
    """Whether the model learned, and which answers it will not accept."""
    by_class = scores["by_class"]
    unlearned = [name for name, rates in by_class.items() if not rates["learned"]]
    refused = [name for name, answer in zip(by_class, backing, strict=True) if answer.refusal]
    if len(unlearned) == len(by_class):
        learning = "The model has not learned: on held-out cells it is not clearly better than chance."
    elif unlearned:
        learning = f"The model has not learned to find {name_some(unlearned)}, as far as held-out cells show."
    else:
        weakest = min(by_class, key=lambda name: by_class[name]["recall"])
        learning = (
            "The model learned to find every class. "
            f"The weakest is {weakest}, of which it finds {by_class[weakest]['recall']:.0f}%."
        )
    if len(refused) == len(by_class):
        return f"{learning} It accepts no answer, and refers every cell to a person."
    if scores["balanced_accuracy_low"] <= 100 / len(by_class):
        learning += " But its few groups differ so much that on a new group it may be no better than chance."
    if refused:
        return f"{learning} It refers every answer of {name_some(refused)} to a person."
    return learning


def estimate_text(scores: dict[str, Any], name: str) -> str:
    """One of the scores with its interval, such as "95.1% (95% interval 92.4 to 97.0)"."""
    if scores[name] is None:
        return "not measured"
    return f"{scores[name]:.1f}% (95% interval {scores[name + '_low']:.1f} to {scores[name + '_high']:.1f})"


def chance(scores: dict[str, Any]) -> float:
    """The balanced accuracy of always giving one answer. Only classes that have cells count."""
    return 100 / sum(rates["cells"] > 0 for rates in scores["by_class"].values())


def score_lines(scores: dict[str, Any]) -> list[str]:
    """The recalls, the AUC and the balanced accuracy, as each command prints them."""
    by_class = scores["by_class"]
    titles = recall_titles(list(by_class))
    lines = [f"{title}: {estimate_text(by_class[name], 'recall')}" for name, title in titles.items()]
    if scores.get("auc") is not None:
        lines.append(f"AUC: {estimate_text(scores, 'auc')}")
    balanced = estimate_text(scores, "balanced_accuracy")
    return [*lines, f"Balanced accuracy: {balanced}; chance gives {chance(scores):.1f}%."]


def accuracy_line(scores: dict[str, Any], title: str = "Accuracy") -> str:
    """The accuracy, beside what a model that has learned nothing can reach."""
    baseline = f"always answering the largest class gives {scores['majority_baseline']:.1f}%"
    return f"{title} {estimate_text(scores, 'accuracy')}; {baseline}."


def screen_text(scores: dict[str, Any]) -> str:
    """The scores that `train` returns, as it prints them."""
    by_class = scores["by_class"]
    lines = score_lines(scores)
    lines.append(scores["verdict"])
    for name in recall_titles(list(by_class)):
        rates = by_class[name]
        lines.append(
            f"Of {rates['cells']:,} held-out cells of {name}, {rates['accepted_rightly']:.1f}% were accepted "
            f"rightly and {rates['accepted_wrongly']:.1f}% as another class."
        )
    lines.append(accuracy_line(scores, "Cross-validated accuracy"))
    return "\n".join(lines)
