"""Paper B's support vector machine, and the swarm's fitness that is built on it."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from cervix_utils.errors import CervixError

BLOCK = 512  # rows of the kernel matrix at a time, so that they are cubed while still in the CPU's cache


@dataclass(frozen=True)
class SVM:
    """The settings of a support vector machine. The defaults are paper B's, and the degree is ours.

    Parameters
    ----------
    C : float
        The penalty for a training cell on the wrong side of the margin. A smaller one regularises more.
    gamma : float or "scale"
        The scale of the kernel, which for "poly" is (gamma × x·y) to the power of `degree`.
    degree : int
    kernel : {"poly", "rbf", "linear"}

    Examples
    --------
    >>> SVM(C=1.0).estimator().fit(features, labels)
    """

    C: float = 0.1
    gamma: float | str = 0.01
    degree: int = 3
    kernel: str = "poly"

    def __post_init__(self) -> None:
        if self.kernel not in ("poly", "rbf", "linear"):
            raise CervixError(f'An SVM\'s kernel is "poly", "rbf" or "linear", not {self.kernel!r}.')
        object.__setattr__(self, "C", float(self.C))  # 1 and 1.0 must give one key
        if self.gamma != "scale":
            object.__setattr__(self, "gamma", float(self.gamma))
        if self.C <= 0 or self.degree < 1 or (isinstance(self.gamma, float) and self.gamma <= 0):
            raise CervixError(f"{self} needs a C, gamma and degree over 0.")

    def estimator(self) -> Any:
        """A new scikit-learn classifier, with one decision value for each pair of classes."""
        from sklearn.svm import SVC

        return SVC(
            C=self.C, gamma=self.gamma, degree=self.degree, kernel=self.kernel, decision_function_shape="ovo"
        )


def hinge_loss(decisions: np.ndarray, labels: np.ndarray, classes: int) -> float:
    """The mean over cells, and over the one-against-one SVMs in which a cell's class takes part."""
    if classes == 2:  # scikit-learn turns the sign round in this case
        decisions = -decisions.reshape(-1, 1)
    first, second = np.array(list(itertools.combinations(range(classes), 2))).T
    sign = (labels[:, None] == first).astype(int) - (labels[:, None] == second)
    losses = np.maximum(0, 1 - sign * decisions)
    return float(losses[sign != 0].mean())


class HingeLoss:
    """Called with a mask of features, it fits the SVM on them and returns the judging cells' hinge loss.

    A polynomial kernel is computed as one matrix product, which is much faster than libsvm's pair by pair.
    """

    def __init__(
        self, svm: SVM, X: np.ndarray, y: np.ndarray, judge_X: np.ndarray, judge_y: np.ndarray
    ) -> None:
        self.svm = svm
        self.X, self.y = X, y
        self.judge_X, self.judge_y = judge_X, judge_y
        self.is_precomputed = svm.kernel == "poly" and svm.gamma != "scale"
        if self.is_precomputed:
            scale = np.sqrt(float(svm.gamma))
            self.X = (X * scale).astype(np.float32)  # libsvm keeps its kernel in float32 too
            self.judge_X = (judge_X * scale).astype(np.float32)
            self.kernel = np.empty((len(X), len(X)))
            self.judge_kernel = np.empty((len(judge_X), len(X)))

    def __call__(self, mask: np.ndarray) -> float:
        from sklearn import config_context

        estimator = self.svm.estimator()
        train, judge = self.X[:, mask], self.judge_X[:, mask]
        if self.is_precomputed:
            estimator.set_params(kernel="precomputed")
            judge = self._fill(self.judge_kernel, judge, train)
            train = self._fill(self.kernel, train, train)
        with config_context(assume_finite=True, skip_parameter_validation=True):
            decisions = estimator.fit(train, self.y).decision_function(judge)
        return hinge_loss(decisions, self.judge_y, len(estimator.classes_))

    def _fill(self, kernel: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Write the kernel between two sets of cells into an array that every mask reuses."""
        import torch

        from cervix_utils.training.speedups import linear

        left = torch.tensor(rows).contiguous()
        right = torch.tensor(columns).contiguous()
        for target, block in zip(torch.from_numpy(kernel).split(BLOCK), left.split(BLOCK), strict=True):
            target.copy_(linear(block, right, None).pow_(self.svm.degree))
        return kernel
