"""When a model passes an image on to a person, and why."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cervix_utils.data.images import square

MIN_CONFIDENCE = 0.8
FAMILIAR = 0.99  # the share of held-out cells that the limit on distance lets through
RARE = 0.005  # the share of training cells, at each end, that does not count towards their range


class Looks(NamedTuple):
    """Plain measures of a whole image, which a network may never see or never have needed."""

    side: float  # the geometric mean of width and height, in the training cells' pixels
    contrast: float
    grain: float  # how much of the contrast lies between neighbouring pixels of a thumbnail

    @classmethod
    def of(cls, pixels: np.ndarray, zoom: float = 1.0) -> "Looks":
        small = square(pixels, 64).transpose(2, 0, 1).astype(np.float32, order="C")
        contrast = float(small.std(axis=(1, 2)).mean())
        steps = float(np.abs(np.diff(small, axis=1)).mean() + np.abs(np.diff(small, axis=2)).mean()) / 2
        return cls((pixels.size / 3) ** 0.5 / zoom, contrast, steps / max(contrast, 1.0))


@dataclass(frozen=True)
class Limits:
    smallest: float
    largest: float
    contrast: float
    grain: float
    distance: float

    @classmethod
    def fit(cls, cells: pd.DataFrame) -> "Limits":
        """From each cell's looks, and its distance as measured by a model that had not seen it."""
        looks = cells[list(Looks._fields)]
        low, high = (
            looks.quantile(RARE, interpolation="lower"),
            looks.quantile(1 - RARE, interpolation="higher"),
        )
        distance = cells["distance"].quantile(FAMILIAR, interpolation="higher")
        limits = low["side"] / 2, high["side"] * 2, low["contrast"] / 2, high["grain"] * 1.25, distance
        return cls(*map(float, limits))

    def reason(self, looks: Looks, distance: float, confidence: float, min_confidence: float) -> str:
        """Empty if the answer can be accepted."""
        if looks.contrast <= self.contrast:
            return "unfamiliar: blank, or nearly so"
        if looks.side > self.largest:
            return "unfamiliar: far larger than the training cells, as a whole field of view is"
        if looks.side < self.smallest:
            return "unfamiliar: far smaller than the training cells"
        if looks.grain > self.grain:
            return "unfamiliar: busier than one cell, as noise or a field of many cells is"
        if not distance <= self.distance:
            return "unfamiliar: unlike the training cells"
        return "" if confidence >= min_confidence else f"unsure: confidence under {min_confidence:g}"
