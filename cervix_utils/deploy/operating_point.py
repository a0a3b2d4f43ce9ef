"""From a model's scores to its answers: the calibration, and the threshold that `--sensitivity` sets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from cervix_utils.errors import CervixError


@dataclass(frozen=True)
class Calibration:
    """Platt scaling: probabilities are softmax(`slope` × scores + `offsets`)."""

    slope: float
    offsets: np.ndarray

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Calibration":
        """The reverse of `to_json`."""
        return cls(float(values["slope"]), np.array(values["offsets"], float))

    def to_json(self) -> dict[str, Any]:
        """As `model.json` holds it."""
        return {"slope": self.slope, "offsets": self.offsets.tolist()}

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """For scores of shape cells × classes."""
        return softmax(self.slope * scores + self.offsets, axis=1)

    def share_out(self, merged: np.ndarray, logits: np.ndarray, outputs: list[int]) -> np.ndarray:
        """Divide the probability of each merged class among its fine classes, so that they sum to it.

        `logits` are the fine classes', and `outputs` has the merged class of each.
        """
        scaled = self.slope * logits + self.offsets
        fine = np.empty_like(scaled)
        for label in range(merged.shape[1]):
            belongs = np.equal(outputs, label)
            shares = softmax(scaled[:, belongs], axis=1)
            fine[:, belongs] = merged[:, [label]] * shares
        return fine


@dataclass(frozen=True)
class OperatingPoint:
    """Of two classes, the answer is `positive` whenever that class's probability reaches the `threshold`."""

    sensitivity: float  # the share of positive cells that the threshold is meant to find
    positive: int
    threshold: float

    @classmethod
    def fit(
        cls, probabilities: np.ndarray, labels: np.ndarray, sensitivity: float, positive: int
    ) -> "OperatingPoint":
        """The highest threshold at which a new positive cell is missed no more often than is allowed.

        A new cell is as likely to fall into any of the n + 1 gaps between n known ones. So under the k-th
        lowest of their probabilities lies a share of k / (n + 1).
        """
        known = np.sort(probabilities[labels == positive, positive])
        rank = int((1 - sensitivity) * (len(known) + 1))
        return cls(sensitivity, positive, float(known[max(rank, 1) - 1]))


def answers(probabilities: np.ndarray, point: OperatingPoint | None) -> np.ndarray:
    """Each cell's class: by the operating point if there is one, and else the likeliest."""
    if point is None:
        return probabilities.argmax(axis=1)
    is_positive = probabilities[:, point.positive] >= point.threshold
    return np.where(is_positive, point.positive, 1 - point.positive)


def in_words(saved: dict[str, Any] | None, names: list[str]) -> list[str]:
    """A note on the operating point in a model's settings, if it has one."""
    if not saved:
        return []
    point = OperatingPoint(**saved)
    return [
        f"To find {100 * point.sensitivity:g}% of its cells, the model answers {names[point.positive]} "
        f"from a probability of {point.threshold:.3g}. "
        "The scores judge each fold by a threshold from the other folds."
    ]


def as_share(sensitivity: float) -> float:
    """A `--sensitivity` as a share. Both 0.95 and 95 are 95%, since no one aims at under a half."""
    share = sensitivity / 100 if sensitivity > 1 else sensitivity
    if not 0.5 <= share <= 1:
        raise CervixError(
            f"--sensitivity is a share from 0.5 to 1, or a percentage from 50 to 100, not {sensitivity:g}."
        )
    return round(share, 10)
