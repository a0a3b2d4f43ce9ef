"""What training minimises."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor | None, smoothing: float = 0.0) -> Tensor:
    """The weighted mean cross-entropy. torch's own mean would make the host wait for a GPU."""
    total = F.cross_entropy(logits, labels, weights, reduction="sum", label_smoothing=smoothing)
    if weights is None:
        return total / len(labels)
    return total / weights[labels].sum()


class MergedLoss:
    """The cross-entropy of wider classes, such as normal and abnormal, which all count alike.

    Parameters
    ----------
    labels : array of int
        The narrow class of each training cell.
    merged_class : sequence of int
        For each narrow class, the wide class that it belongs to.
    device : torch.device
    """

    def __init__(self, labels: np.ndarray, merged_class: Sequence[int], device: torch.device) -> None:
        self.merged_class = torch.tensor(merged_class, device=device)
        self.belongs = F.one_hot(torch.tensor(merged_class)).T.bool().to(device)  # wide × narrow
        counts = np.bincount(np.array(merged_class)[labels], minlength=len(self.belongs)).clip(min=1)
        self.weights = torch.tensor(1 / counts, dtype=torch.float32, device=device)

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        of_each_wide_class = torch.where(self.belongs, logits[:, None, :], -torch.inf)
        merged_logits = of_each_wide_class.logsumexp(dim=2)
        return cross_entropy(merged_logits, self.merged_class[labels], self.weights)
