"""The rule that gives a claim its verdict. Each line has its words beside its test.

Examples
--------
>>> rule.judge("gain", Estimate(3.0, 0.5, 5.5), published=4)
'reproduced'
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from cervix_utils.stats.statistics import Estimate

MARGIN = 1.0  # points: how close two accuracies must be to count as the same

REPRODUCED = "reproduced"
SMALLER = "smaller than published"
NOT_REPRODUCED = "not reproduced"
INCONCLUSIVE = "inconclusive"
NOT_TESTED = "not tested at this profile"
VERDICTS = (REPRODUCED, SMALLER, NOT_REPRODUCED, INCONCLUSIVE, NOT_TESTED)


class Line(NamedTuple):
    """One line of the rule. `applies` takes our estimate, the published value and the margin."""

    verdict: str
    words: str
    applies: Callable[[Estimate, float, float], bool]


RULE = {
    "gain": [
        Line(
            REPRODUCED,
            "our interval is above zero, and holds or exceeds the published gain",
            lambda ours, published, margin: ours.low > 0 and ours.high >= published,
        ),
        Line(
            SMALLER,
            "it is above zero, but below the published gain",
            lambda ours, published, margin: ours.low > 0 and ours.high < published,
        ),
        Line(
            NOT_REPRODUCED,
            "it shows no gain, and is below the published one",
            lambda ours, published, margin: ours.low <= 0 and ours.high < published,
        ),
    ],
    "gain without a value": [
        Line(REPRODUCED, "our interval is above zero", lambda ours, published, margin: ours.low > 0),
        Line(NOT_REPRODUCED, "it is below zero", lambda ours, published, margin: ours.high < 0),
    ],
    "figure": [
        Line(
            REPRODUCED,
            "our interval holds or exceeds the published figure, and our value is at most the margin lower",
            lambda ours, published, margin: ours.high >= published and ours.value >= published - margin,
        ),
        Line(
            SMALLER,
            "our interval is below the figure, but comes within the margin of it",
            lambda ours, published, margin: published - margin <= ours.high < published,
        ),
        Line(
            NOT_REPRODUCED,
            "it is more than the margin below the figure",
            lambda ours, published, margin: ours.high < published - margin,
        ),
    ],
    "tie": [
        Line(
            REPRODUCED,
            "our whole interval is within the margin of zero",
            lambda ours, published, margin: ours.low >= -margin and ours.high <= margin,
        ),
        Line(
            NOT_REPRODUCED,
            "none of it is",
            lambda ours, published, margin: ours.low > margin or ours.high < -margin,
        ),
    ],
    "fact": [
        Line(
            REPRODUCED,
            "our value is within the claim's own tolerance",
            lambda ours, published, margin: abs(ours.value - published) <= margin,
        ),
        Line(
            NOT_REPRODUCED, "it is not", lambda ours, published, margin: abs(ours.value - published) > margin
        ),
    ],
}
EXAMPLES = {
    "gain": '"X beats Y by 2 points"',
    "gain without a value": '"X beats Y"',
    "figure": '"X reaches 95%"',
    "tie": '"X matches Y"',
    "fact": "a count or a ratio",
}
REASONS = {  # what a verdict says of one claim
    ("gain", REPRODUCED): "Our interval is above zero, and reaches the published gain.",
    ("gain", SMALLER): "Our interval is above zero, but below the published gain.",
    ("gain", NOT_REPRODUCED): "Our interval shows no gain, and is below the published one.",
    ("gain", INCONCLUSIVE): "Our interval holds both zero and the published gain.",
    ("gain without a value", REPRODUCED): "Our interval is above zero.",
    ("gain without a value", NOT_REPRODUCED): "Our interval is below zero.",
    ("gain without a value", INCONCLUSIVE): "Our interval holds zero.",
    ("figure", REPRODUCED): "Our interval reaches the published figure, and our value is close or higher.",
    ("figure", SMALLER): "Our interval is below the published figure, but comes within the margin of it.",
    ("figure", NOT_REPRODUCED): "Our interval is more than the margin below the published figure.",
    ("figure", INCONCLUSIVE): "Our value is more than the margin lower, but our interval holds the figure.",
    ("tie", REPRODUCED): "Our whole interval is within the margin of zero.",
    ("tie", NOT_REPRODUCED): "Our whole interval is further than the margin from zero.",
    ("tie", INCONCLUSIVE): "Our interval lies partly within the margin of zero, and partly beyond it.",
    ("fact", REPRODUCED): "Our value agrees with the published one.",
    ("fact", NOT_REPRODUCED): "Our value differs from the published one.",
}


def judge(kind: str, ours: Estimate, published: float, tolerance: float = 0) -> str:
    """The verdict on a claim of this kind, from a study that is large enough to settle it.

    Parameters
    ----------
    kind : {"gain", "figure", "tie", "fact"}
    ours : Estimate
    published : float
        NaN for a gain whose size the paper does not give.
    tolerance : float
        How far a fact may be from its published value.

    Examples
    --------
    >>> rule.judge("figure", Estimate(90, 88, 93), published=95)
    'not reproduced'
    """
    kind = _kind_in_rule(kind, published)
    margin = tolerance if kind == "fact" else MARGIN
    for line in RULE[kind]:
        if line.applies(ours, published, margin):
            return line.verdict
    return INCONCLUSIVE


def reason(kind: str, published: float, verdict: str) -> str:
    """Why a claim of this kind got the verdict, as a sentence. One that was not tested has none."""
    return REASONS.get((_kind_in_rule(kind, published), verdict), "")


def _kind_in_rule(kind: str, published: float) -> str:
    return "gain without a value" if kind == "gain" and math.isnan(published) else kind


def in_words() -> str:
    """The rule as Markdown. Notebook 11 shows it, and a test holds docs/protocol.md to it.

    Examples
    --------
    >>> say(rule.in_words())
    """
    table = ["| kind of claim | verdict | when |", "| --- | --- | --- |"]
    for kind, lines in RULE.items():
        for line in lines:
            heading = f"**{kind}**: {EXAMPLES[kind]}" if line is lines[0] else ""
            table.append(f"| {heading} | {line.verdict} | {line.words} |")
    notes = [
        f"- Intervals are 95% ones. The margin, in points of accuracy, is {MARGIN:g}.",
        f"- A claim that fits no line is **{INCONCLUSIVE}**: our result is compatible with it and with its "
        "failure.",
        f"- A gain or a figure that is larger than the published one is {REPRODUCED}, and its note says so.",
        "- Each claim names the model, image size and epochs that it needs. If any run behind our value "
        f"falls short, or if our measure is not the paper's, the claim is **{NOT_TESTED}**, whichever way "
        "our value points.",
    ]
    return "\n".join([*table, "", *notes])
