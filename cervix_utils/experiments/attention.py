"""Where a model looks, measured on every held-out cell and stored like a run."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from cervix_utils.data.images import square
from cervix_utils.data.sample import picture_of
from cervix_utils.engine.jobs import Inputs, Output
from cervix_utils.errors import CervixError
from cervix_utils.stats.statistics import grouped_mean
from cervix_utils.training.results import Result, outcomes
from cervix_utils.training.runs import FromRun

if TYPE_CHECKING:
    from torch import Tensor

    from cervix_utils.training.models import Classifier

BASELINES = ("centred blob", "random weights")
METHODS = ("GradCAM", "HiResCAM", "GradCAMPlusPlus", "XGradCAM", "LayerCAM", *BASELINES)
PATCH = "patch_"  # starts the name of each column of a small map


@dataclass(frozen=True)
class Explain(FromRun):
    """The job that draws a map of the predicted class for each held-out cell of a run, and measures it.

    Parameters
    ----------
    run : Run
    method : str
        "GradCAM", "HiResCAM", "GradCAMPlusPlus", "XGradCAM" or "LayerCAM"; or a baseline that knows nothing
        of the trained network, "centred blob" or "random weights".
    deleted : tuple of float
        The shares of the hottest pixels to paint over, for the deletion curve.
    blob_width : float
        The centred blob's standard deviation, as a share of the image's side.
    mean_map_size : int
        The side, in pixels, of each class's mean map.
    small_maps : bool
        Put each map into the job's table, as a byte for each patch, so that it is published with the
        results. Otherwise the maps are kept at full size, on this machine only.

    Examples
    --------
    >>> study.compute({"maps": [Explain(run, "HiResCAM") for run in runs]})
    """

    method: str = "GradCAM"
    deleted: tuple[float, ...] = ()
    blob_width: float = 0.2
    mean_map_size: int = 32
    small_maps: bool = False

    kind = "attention"

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise CervixError(f"No method {self.method!r}; choose from {', '.join(METHODS)}.")
        if self.run.recipe.window:
            raise CervixError("Maps are measured on whole crops, so the recipe can have no window.")

    @property
    def keeps(self) -> frozenset[str]:
        if self.method == "GradCAM" and not self.small_maps:
            return frozenset({"maps"})  # for the galleries
        return frozenset()

    def describe(self) -> dict[str, Any]:
        description = super().describe() | {"masks": self.run.cells.masks_fingerprint}
        if not self.small_maps:  # so that maps which earlier releases stored keep their keys
            del description["small_maps"]
        return description

    def inputs(self) -> Inputs:
        cells, recipe = self.run.cells, self.run.recipe
        inputs = {"images": recipe.images_file(cells)}
        if cells.has_masks:
            inputs["nuclei"] = cells.nuclei_file(recipe.size, recipe.crop)
        return inputs

    def compute(self, inputs: Inputs, device: str) -> Output:
        from cervix_utils.training.loop import load_images
        from cervix_utils.training.models import restore

        run, held_out = self.run, self.run.parts.test
        model = restore(run.recipe, run.classes, inputs["weights"], device)
        images = load_images(inputs["images"], device, held_out)
        maps, logits = self._maps(model, images)

        predicted = logits.argmax(axis=1)
        table = pd.DataFrame({"cell": held_out.astype(np.int32), "prediction": predicted})
        table["confidence"] = softmax(logits, axis=1).max(axis=1)
        table["empty"] = maps.max(axis=(1, 2)) == 0
        for share in self.deleted:
            after = softmax(_logits_after_deletion(model, images, maps, share), axis=1)
            table[f"deleted_{share:g}"] = after[np.arange(len(after)), predicted]

        labels = run.cells.labels(run.classes)[held_out]
        notes = {"map_sums": _sums_by_class(maps, labels, run.classes, self.mean_map_size)}
        if "nuclei" in inputs:
            nuclei = np.load(inputs["nuclei"], mmap_mode="r")[held_out]
            table = table.assign(**nucleus_statistics(maps, nuclei))
            notes["nucleus_sums"] = _sums_by_class(nuclei, labels, run.classes, self.mean_map_size)

        if self.small_maps:
            table = table.join(_by_patch(maps, model))

        kept = {}
        if "maps" in self.keeps:
            kept["maps"] = {"maps": (maps * 255).round().astype(np.uint8)}
        return Output(table, notes, kept)

    def _maps(self, model: "Classifier", images: "Tensor") -> tuple[np.ndarray, np.ndarray]:
        from cervix_utils.experiments.gradcam import BATCH, activation_maps
        from cervix_utils.training.loop import apply, start

        if self.method not in BASELINES:
            return activation_maps(model, images, self.method)
        logits = apply(model, images, BATCH)
        if self.method == "centred blob":
            blob = centred_blob(images.shape[-1], self.blob_width)
            return np.stack([blob] * len(images)), logits
        run = self.run
        untrained, _ = start(run.recipe, run.classes, (run.seed, run.fold), pretrained=None)
        maps, _ = activation_maps(untrained.to(images.device), images, "GradCAM", logits.argmax(axis=1))
        return maps, logits


@dataclass(frozen=True)
class LayerGradients(FromRun):
    """The job that finds the largest gradient on a patch token, at each layer of a ViT's last block.

    Parameters
    ----------
    run : Run
        The gradients are taken on its first eight held-out cells.

    Examples
    --------
    >>> (gradients,) = study.compute({"layers": [LayerGradients(run)]})["layers"]
    >>> gradients.table
    """

    kind = "gradients"

    def inputs(self) -> Inputs:
        return {"images": self.run.recipe.images_file(self.run.cells)}

    def compute(self, inputs: Inputs, device: str) -> Output:
        from cervix_utils.experiments.gradcam import patch_gradients
        from cervix_utils.training.loop import load_images
        from cervix_utils.training.models import restore

        model = restore(self.run.recipe, self.run.classes, inputs["weights"], device)
        images = load_images(inputs["images"], device, self.run.parts.test[:8])
        largest = patch_gradients(model, images)
        return Output(pd.DataFrame(largest.items(), columns=["layer", "largest_patch_gradient"]))


def map_measurements(results: Sequence[Result]) -> pd.DataFrame:
    """What was measured on the map of each held-out cell.

    Parameters
    ----------
    results : list of Result
        Those of `Explain` jobs.

    Returns
    -------
    DataFrame
        The columns of `outcomes`, and these, which lie between 0 and 1:

        - `confidence`: the probability of the predicted class;
        - `deleted_<share>`: the same, once that share of the hottest pixels is painted over;
        - `empty`: whether the map is zero everywhere;
        - `nucleus_area`, `share_in_nucleus` and `peak_in_nucleus`, if the cells have masks.

    Examples
    --------
    >>> map_measurements(explained["GradCAM"])["share_in_nucleus"].mean()
    """
    measurements = pd.concat([result.table for result in results], ignore_index=True)
    others = ["cell", "prediction", *measurements.filter(like=PATCH)]
    return outcomes(results).join(measurements.drop(columns=others))


def nucleus_table(parts: Iterable[tuple[Hashable, pd.DataFrame]], heading: str) -> pd.DataFrame:
    """How much of their maps several sets of cells have in the nucleus.

    Parameters
    ----------
    parts : iterable of pairs
        Each is a name and some rows of `map_measurements`, as `groupby` or a dict's `items` give them.
    heading : str
        The column that takes the names.

    Returns
    -------
    DataFrame
        A row for each part, in percent with 95% intervals. The `excess` is the map's share in the nucleus
        less the nucleus's share of the area.

    Examples
    --------
    >>> nucleus_table(map_measurements(results).groupby("original_class"), "class")
    """
    table = []
    for name, rows in parts:
        excess = rows["share_in_nucleus"] - rows["nucleus_area"]
        row = {heading: name, "cells": len(rows), "nucleus_area": 100 * rows["nucleus_area"].mean()}
        row |= grouped_mean(rows["share_in_nucleus"], rows["group"]).columns("share_in_nucleus")
        row |= grouped_mean(excess, rows["group"]).columns("excess")
        row |= grouped_mean(rows["peak_in_nucleus"], rows["group"]).columns("peak_in_nucleus")
        row["empty_maps"] = 100 * rows["empty"].mean()
        table.append(row)
    return pd.DataFrame(table)


def mean_maps(results: Sequence[Result], of: str = "map") -> np.ndarray:
    """The mean map of the held-out cells of each class.

    Parameters
    ----------
    results : list of Result
        Those of `Explain` jobs.
    of : {"map", "nucleus"}
        With "nucleus", the mean is of the cells' nucleus masks.

    Returns
    -------
    ndarray
        Classes × height × width, between 0 and 1.

    Examples
    --------
    >>> normal, abnormal = mean_maps(explained["GradCAM"])
    """
    if f"{of}_sums" not in results[0].notes:
        raise CervixError(f'There is no mean of {of!r}. Choose "map" or, for cells with masks, "nucleus".')
    sums = np.sum([result.notes[f"{of}_sums"] for result in results], axis=0)
    labels = np.concatenate([result.labels for result in results])
    counts = np.bincount(labels, minlength=len(sums))
    return sums / counts[:, np.newaxis, np.newaxis]


def map_pictures(
    results: Sequence[Result],
    rows: pd.DataFrame,
    kept: Callable[[Result, str], np.ndarray],
    count: int | None = None,
) -> list[Any]:
    """A row for `plots.gallery`: each cell as the model saw it, first alone and then under its map.

    Parameters
    ----------
    results : list of Result
        Those of `Explain` jobs with `small_maps`, or with the method "GradCAM", which alone keeps its maps.
    rows : DataFrame
        The cells to show, as rows of the results' `outcomes`. Published results hold no pictures, so of
        their cells only those in `plots.cric_sample` are shown.
    kept : callable
        Pass `study.kept`, which reads the maps.
    count : int, optional
        Stop after this many cells.

    Examples
    --------
    >>> first = outcomes(results).head(4)
    >>> plots.gallery(herlev, lambda: {"the first four": map_pictures(results, first, study.kept)})
    """
    result_of = {(result.run.seed, result.run.fold): result for result in results}
    pictures: list[Any] = []
    for row in rows.itertuples():
        if len(pictures) // 2 == count:
            break
        result = result_of[row.seed, row.fold]
        run = result.run
        picture = picture_of(run.cells, row.cell)
        if picture is None:
            continue
        pixels = run.recipe.view(picture, run.cells.dataset.pixel_size)
        position = list(result.cells).index(row.cell)
        heat = _small_map(result, position) if result.job.small_maps else kept(result, "maps")[position]
        answer = run.cells.class_names(run.classes)[row.prediction]
        pictures.append((pixels, row.original_class.replace("_", " ")))
        pictures.append((pixels, f"called {answer.split('-')[0]}", heat))
    return pictures


def centred_blob(size: int, width: float = 0.2) -> np.ndarray:
    """A Gaussian in the middle of a square, whose standard deviation is `width` times the side."""
    distance = np.linspace(-0.5, 0.5, size, dtype=np.float32)
    bell = np.exp(-(distance**2) / (2 * width**2))
    return np.outer(bell, bell)


def nucleus_statistics(maps: np.ndarray, nuclei: np.ndarray) -> dict[str, np.ndarray]:
    """Shares between 0 and 1. An empty map points nowhere, so it scores what chance would."""
    maps, nuclei = maps.reshape(len(maps), -1), nuclei.reshape(len(maps), -1)
    has_heat = maps.max(axis=1, keepdims=True) > 0
    maps = np.where(has_heat, maps, np.float32(1))
    peaks = maps == maps.max(axis=1, keepdims=True)
    return {
        "nucleus_area": nuclei.mean(axis=1),
        "share_in_nucleus": (maps * nuclei).sum(axis=1) / maps.sum(axis=1),
        "peak_in_nucleus": (peaks & nuclei).sum(axis=1) / peaks.sum(axis=1),
    }


def _by_patch(maps: np.ndarray, model: "Classifier") -> pd.DataFrame:
    """A column for each of a ViT's patches, row by row: each map's value in its middle, as a byte."""
    network: Any = model.network
    patches, patch_size = network.patch_embed.grid_size[0], network.patch_embed.patch_size[0]
    middles = np.arange(patches) * patch_size + patch_size // 2
    small = maps[:, middles][:, :, middles].reshape(len(maps), -1)
    return pd.DataFrame((small * 255).round().astype(np.uint8)).add_prefix(PATCH)


def _small_map(result: Result, position: int) -> np.ndarray:
    """One map of `_by_patch`, stretched over its image again."""
    values = result.table.filter(like=PATCH).to_numpy()[position]
    return square(values.reshape(math.isqrt(len(values)), -1), result.run.recipe.size)


def _logits_after_deletion(
    model: "Classifier", images: "Tensor", maps: np.ndarray, share: float
) -> np.ndarray:
    """Paint the hottest pixels in the cell's own mean colour. Ties are broken at random."""
    import torch

    from cervix_utils.experiments.gradcam import BATCH
    from cervix_utils.training.loop import apply

    flat = maps.reshape(len(maps), -1)
    tie_breaks = 1e-6 * np.random.RandomState(0).rand(flat.shape[1])
    flat = flat + tie_breaks
    thresholds = np.quantile(flat, 1 - share, axis=1, keepdims=True)
    is_hot = (flat > thresholds).reshape(maps.shape)
    to_paint = torch.from_numpy(is_hot[:, np.newaxis]).to(images.device)
    mean_colour = images.mean((2, 3), keepdim=True, dtype=torch.float32).round().byte()
    painted = torch.where(to_paint, mean_colour, images)
    return apply(model, painted, BATCH)


def _sums_by_class(maps: np.ndarray, labels: np.ndarray, classes: int, size: int) -> list[Any]:
    """The sum of each class's maps, shrunk and rounded so that it fits in a result's notes."""
    sums = []
    for label in range(classes):
        total = maps[labels == label].sum(axis=0, dtype=np.float32)
        shrunk = square(total, size).astype(float)
        sums.append(shrunk.round(2).tolist())
    return sums
