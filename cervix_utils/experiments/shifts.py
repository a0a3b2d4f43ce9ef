"""What another laboratory changes in a picture of the same cell: its stain, its focus and its crop."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cervix_utils.errors import CervixError
from cervix_utils.training.recipes import Recipe

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Shift:
    """One fixed change to every picture that a model is scored on. No augmentation works in the same way.

    Parameters
    ----------
    density : (float, float, float)
        Multiplies the optical density in red, green and blue. More stain gives more density.
    blur : float
        The deviation of a Gaussian blur, in the pixels that the model sees.
    outline : float
        Crop every cell to a square of this many micrometres. It needs a recipe with a window.

    Examples
    --------
    >>> Transfer(run, herlev, Shift(density=(0.6, 0.6, 0.6)))  # a paler stain
    """

    density: tuple[float, ...] = (1.0, 1.0, 1.0)
    blur: float = 0.0
    outline: float = 0.0

    def __post_init__(self) -> None:
        if len(self.density) != 3 or min(self.density) <= 0 or min(self.blur, self.outline) < 0:
            raise CervixError(f"{self} needs three densities over 0, and no negative blur or outline.")
        object.__setattr__(self, "density", tuple(map(float, self.density)))  # 1 and 1.0 must give one key
        object.__setattr__(self, "blur", float(self.blur))
        object.__setattr__(self, "outline", float(self.outline))

    @classmethod
    def matching(cls, colours: pd.DataFrame, wanted: pd.DataFrame) -> "Shift":
        """The shift that gives one data set the mean density of another. Both are tables of `Colours`."""
        ratios = _mean_density(wanted) / _mean_density(colours)
        return cls(density=tuple(ratios.round(2)))

    def apply(self, images: "Tensor", recipe: Recipe) -> "Tensor":
        """Change a batch of a recipe's pictures, which lie between 0 and 1."""
        from torchvision.transforms.functional import center_crop, gaussian_blur

        from cervix_utils.training.augment import cut_outline

        images = center_crop(images, [recipe.size])  # a window's margin is only there for turning
        if self.outline:
            if not recipe.window:
                raise CervixError("Only a recipe with a window has a scale, so only it can take an outline.")
            reach = images.new_full((len(images), 4), self.outline / recipe.window.width / 2)
            images = cut_outline(images, reach, recipe.window.periphery)
        if self.blur:
            images = gaussian_blur(images, 2 * round(3 * self.blur) + 1, self.blur)
        # Density is minus the logarithm of the light that passes, so multiplying it is taking a power.
        return images ** images.new_tensor(self.density).view(3, 1, 1)


def _mean_density(colours: pd.DataFrame) -> np.ndarray:
    light = colours[["mean_r", "mean_g", "mean_b"]].to_numpy(float).clip(min=1) / 255
    return -np.log(light).mean(axis=0)
