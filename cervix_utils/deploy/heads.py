"""What is fitted to a trained network's features: paper B's SVM, and the shape of the training cells."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from safetensors.numpy import load_file
from sklearn.covariance import ledoit_wolf
from sklearn.preprocessing import StandardScaler

from cervix_utils.engine.jobs import Inputs, Output
from cervix_utils.errors import CervixError
from cervix_utils.experiments.svm import SVM
from cervix_utils.training.runs import FromRun

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Heads(FromRun):
    """Each held-out cell's logits and distance from the training cells, as `predict` would compute them.

    Given the `columns` of the features that the swarm chose, the logits are an SVM's.
    """

    columns: tuple[int, ...] = ()
    svm: SVM = SVM()  # noqa: RUF009

    kind = "heads"
    version = 2

    @property
    def keeps(self) -> frozenset[str]:
        return frozenset({"heads"} if self.run.split.by == "all" else ())

    def inputs(self) -> Inputs:
        return {"images": self.run.recipe.images_file(self.run.cells)}

    def as_saved(self, weights: Arrays) -> Arrays:
        """The network's weights as a model's folder is to hold them."""
        return weights

    def compute(self, inputs: Inputs, device: str) -> Output:
        import torch

        from cervix_utils.deploy.member import Member, in_float32
        from cervix_utils.training.loop import load_images
        from cervix_utils.training.models import assemble

        run = self.run
        train, test, _ = run.parts
        saved = self.as_saved(load_file(inputs["weights"]))
        weights = {name: torch.tensor(array, device=device) for name, array in saved.items()}
        member = Member(assemble(run.recipe, run.classes, in_float32(weights)), heads={})
        features = member.features(load_images(inputs["images"], device))
        if not features.isfinite().all():
            raise CervixError(f"{run} diverged, so it has no features.")

        arrays = self._fit(features.cpu().numpy()[train].astype(float), run.cells.labels(run.classes)[train])
        member.heads = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        logits, distances = member.assess(features[test])
        table = pd.DataFrame({"cell": test.astype(np.int32), "distance": distances})
        table = table.join(pd.DataFrame(logits).add_prefix("logit_"))
        return Output(table, kept=dict.fromkeys(self.keeps, arrays))

    def _fit(self, features: np.ndarray, labels: np.ndarray) -> Arrays:
        arrays = fit_shape(features, labels)
        if self.columns:
            arrays |= fit_svm(features, labels, list(self.columns), self.svm)
        for name, array in arrays.items():
            if array.dtype == float:
                arrays[name] = array.astype(np.float32)
        return arrays


@dataclass(frozen=True)
class Float16Heads(Heads):
    """The same for a network that is saved in float16, so that all limits hold for the rounded weights."""

    kind = "heads16"

    def as_saved(self, weights: Arrays) -> Arrays:
        rounded = dict(weights)
        for name, array in weights.items():
            if array.dtype == np.float32:
                if np.abs(array).max(initial=0) > np.finfo(np.float16).max:
                    raise CervixError(f"{self.run.recipe.model}'s {name} is too large for float16.")
                rounded[name] = array.astype(np.float16)
        return rounded


def fit_shape(features: np.ndarray, labels: np.ndarray) -> Arrays:
    """A centre for each class, in axes along which the cells spread alike: for the Mahalanobis distance."""
    centres = pd.DataFrame(features).groupby(labels).mean()
    covariance, _ = ledoit_wolf(features - centres.loc[labels].to_numpy(), assume_centered=True)
    variances, axes = np.linalg.eigh(covariance)
    # No axis may magnify what hardly varies, least of all the rounding that differs between machines.
    floor = 0.01 * features.var(axis=0).mean() + 1e-8 * np.mean(features**2) + 1e-12
    axes = axes / np.sqrt(len(variances) * (variances.clip(0) + floor))
    return {"shape.axes": axes, "shape.centres": centres.to_numpy() @ axes}


def fit_svm(features: np.ndarray, labels: np.ndarray, columns: list[int], settings: SVM) -> Arrays:
    """A polynomial SVM as plain arrays, with a column of `weights` for each pair of classes."""
    scaler = StandardScaler()
    svm = settings.estimator().fit(scaler.fit_transform(features[:, columns]), labels)
    support_labels, weights = labels[svm.support_], []
    for first, second in itertools.combinations(svm.classes_, 2):
        of_first = svm.dual_coef_[second - 1] * (support_labels == first)
        of_second = svm.dual_coef_[first] * (support_labels == second)
        weights.append(of_first + of_second)
    sign = -1 if len(svm.classes_) == 2 else 1  # scikit-learn turns it round for two classes
    return {
        "svm.columns": np.array(columns),
        "svm.mean": scaler.mean_,
        "svm.scale": scaler.scale_,
        "svm.support": settings.gamma * svm.support_vectors_,
        "svm.degree": np.array([settings.degree]),
        "svm.weights": sign * np.stack(weights, axis=1),
        "svm.intercepts": sign * svm.intercept_,
    }
