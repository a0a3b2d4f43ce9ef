"""One network of a model. `train` sets the limits, and `predict` applies them, through this same code."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cervix_utils.training.models import Classifier

BATCH = 32


@dataclass
class Member:
    """A fine-tuned network, with the `heads` that were fitted to its features: `shape.*` and `svm.*`."""

    classifier: Classifier
    heads: dict[str, Tensor]

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        """The features of images in bytes, always in float32, so that they are the same on any machine.

        Training may round to 16 bits. That moves all cells' features one way, and if the cells differ little,
        as faint ones do, it moves them by many times their spread.
        """
        at_once = BATCH
        if images.is_cpu:  # each view is a picture too, and more pictures would not stay in its cache
            at_once = BATCH // self.classifier.recipe.views
        return torch.cat([self.classifier.features(part / 255) for part in images.split(at_once)])

    def logits(self, features: Tensor) -> Tensor:
        """The scores of the SVM if there is one, and else of the network's own head."""
        if "svm.weights" in self.heads:
            return svm_scores(features, self.heads)
        return self.classifier.head(features)

    @torch.no_grad()
    def assess(self, features: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's logits, and its Mahalanobis distance from the nearest class: about 1 in training."""
        points = features @ self.heads["shape.axes"]
        to_each_class = torch.stack([(points - centre).norm(dim=1) for centre in self.heads["shape.centres"]])
        return self.logits(features).cpu().numpy(), to_each_class.amin(dim=0).cpu().numpy()


def in_float32(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Weights may be stored in float16, but no network computes in it."""
    return {name: each.float() if each.dtype == torch.float16 else each for name, each in weights.items()}


def svm_scores(features: Tensor, heads: dict[str, Tensor]) -> Tensor:
    """Each class's narrowest margin against another. It is positive for a class that wins every pair."""
    standard = (features[:, heads["svm.columns"]] - heads["svm.mean"]) / heads["svm.scale"]
    kernel = (standard @ heads["svm.support"].T) ** heads["svm.degree"]
    margins = kernel @ heads["svm.weights"] + heads["svm.intercepts"]
    pairs = margins.shape[1]
    classes = 1 + int((2 * pairs) ** 0.5)  # since pairs = classes × (classes - 1) / 2
    first, second = torch.triu_indices(classes, classes, 1)
    against = margins.new_full((len(margins), classes, classes), torch.inf)
    against[:, first, second] = margins
    against[:, second, first] = -margins
    return against.amin(dim=2)
