"""The model that a recipe trains: a pretrained network, with a new head, behind a normalisation."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.transforms.functional import center_crop, rgb_to_grayscale

from cervix_utils.errors import CervixError
from cervix_utils.training import families
from cervix_utils.training.apple import mend_pooling
from cervix_utils.training.catalogue import ARCHITECTURES
from cervix_utils.training.own_network import OwnNetwork
from cervix_utils.training.recipes import Recipe
from cervix_utils.training.speedups import speed_up

# The eight ways to lay a square down, as (quarter turns, mirrored). A recipe with n views takes the first n.
VIEWS = (
    (0, False),
    (1, True),
    (2, False),
    (3, True),
    (0, True),
    (1, False),
    (2, True),
    (3, False),
)
# A standardised image has about a photograph's mean and contrast. The floor spares a blank one.
STANDARD_MEAN, STANDARD_DEVIATION, DEVIATION_FLOOR = 0.5, 0.18, 0.01


def build(name: str, classes: int, size: int, pretrained: Path | None, drop_path: float = 0.0) -> Any:
    """Build a network as its library defines it, with a new head.

    Parameters
    ----------
    name : str
        A name from the catalogue, or any fully tagged name of timm.
    classes : int
        The number of logits.
    size : int
        The side of the images, in pixels. A size that the network cannot take raises `CervixError`.
    pretrained : Path or None
        The checkpoint, from `pretrained_file`. Without one, all weights are random.
    drop_path : float
        The rate of stochastic depth. A network that has none, such as VGG, ignores it.

    Returns
    -------
    torch.nn.Module
        The network, which takes normalised images.

    Examples
    --------
    >>> network = build("resnet18.tv_in1k", classes=2, size=96, pretrained=None)
    >>> network(torch.zeros(5, 3, 96, 96)).shape
    torch.Size([5, 2])
    """
    if isinstance(name, OwnNetwork):
        return families.create_own(name, classes, size)
    with families.explaining_size(name, size):
        network = families.create(name, classes, size, pretrained, drop_path)
        families.try_out(network, name, size)
    mend_pooling(network)
    return network


@cache
def fitting_size(name: str, size: int) -> int:
    """The image size at which a network can stand in for one that takes `size`.

    That is the next size that its patches divide, so that it sees every pixel; or its own size, if it takes
    no other. A network that cannot be trained at all raises `CervixError`.
    """
    with torch.random.fork_rng(devices=[]):  # the caller's random numbers stay as they were
        usual_size = families.own_size(name)
        if name in ARCHITECTURES:
            step = ARCHITECTURES[name].size_step
        else:
            step = families.patch_size(build(name, 2, usual_size, None))
        size = step * math.ceil(size / step)
        try:
            build(name, 2, size, None)
        except CervixError:
            return usual_size
    return size


class Classifier(nn.Module):
    """A recipe's network behind its normalisation: from images to logits.

    Images are batch × RGB × side × side, between 0 and 1. Outside training, the logits are the mean over the
    recipe's views.

    Parameters
    ----------
    recipe : Recipe
        Names the network, and says what it sees.
    classes : int
        The number of logits.
    pretrained : Path or None
        The checkpoint, from `pretrained_file`. Without one, all weights are random.

    Examples
    --------
    >>> model = Classifier(recipe, 2, pretrained_file(recipe.model)).eval()
    >>> logits = model(images)
    >>> same_logits = model.head(model.features(images))
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, recipe: Recipe, classes: int, pretrained: Path | None = None) -> None:
        super().__init__()
        self.recipe = recipe
        self.classes = classes
        network = build(recipe.model, classes, recipe.size, pretrained, recipe.drop_path)
        if recipe.blocks:
            families.shorten(network, recipe.model, recipe.blocks)
        if isinstance(recipe.model, OwnNetwork):  # whose code may rely on the usual layout of tensors
            self.network = network
            self.has_features = families.has_linear_head(network, recipe.size)
        else:
            self.network = speed_up(network)  # optional: the logits and gradients stay the same
            self.has_features = True

        mean, deviation = IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
        if not recipe.imagenet_statistics:
            checkpoint = getattr(network, "pretrained_cfg", {})
            mean = checkpoint.get("mean", mean)
            deviation = checkpoint.get("std", deviation)
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(deviation).view(3, 1, 1))

    def normalise(self, images: Tensor) -> Tensor:
        """Turn images between 0 and 1 into the network's input."""
        if self.recipe.window:
            images = center_crop(images, [self.recipe.size])  # the margin was only there for turning
        if self.recipe.grey:
            images = rgb_to_grayscale(images, num_output_channels=3)
        if self.recipe.standardise:
            deviation, mean = torch.std_mean(images, dim=(2, 3), keepdim=True)
            gain = STANDARD_DEVIATION / (deviation + DEVIATION_FLOOR)
            images = (images - mean) * gain + STANDARD_MEAN
        if isinstance(self.recipe.model, OwnNetwork):
            images = images.contiguous()
        return (images - self.mean).div_(self.deviation)

    def forward(self, images: Tensor) -> Tensor:
        """Compute the logits: batch × classes."""
        if self.training or self.recipe.views == 1:
            return self.network(self.normalise(images))
        if not self.has_features:
            return self._mean_over_views(self.network, images, self.recipe.views)
        return self.head(self.features(images))

    def features(self, images: Tensor, views: int | None = None) -> Tensor:
        """Compute what enters the head, as the mean over the views.

        Parameters
        ----------
        images : Tensor
            Batch × RGB × side × side, between 0 and 1.
        views : int, optional
            How many of `VIEWS` to average. By default, the recipe's number.

        Returns
        -------
        Tensor
            Batch × features. The head is linear, so it turns this mean into the mean of the views' logits.
        """
        if not self.has_features:
            raise CervixError(f"{self.recipe.network_title} has no features: its last step is no nn.Linear.")
        head_input = partial(families.head_input, self.network)
        return self._mean_over_views(head_input, images, views or self.recipe.views)

    def _mean_over_views(self, function: Callable[[Tensor], Tensor], images: Tensor, views: int) -> Tensor:
        images = self.normalise(images)
        copies = []
        for turns, mirrored in VIEWS[:views]:
            copy = images.flip(3) if mirrored else images
            copies.append(copy.rot90(turns, dims=(2, 3)))
        by_view = function(torch.cat(copies)).unflatten(0, (len(copies), -1))
        return by_view.mean(dim=0)

    def head(self, features: Tensor) -> Tensor:
        """Turn the result of `features` into logits: batch × classes."""
        return families.apply_head(self.network, features)


def assemble(recipe: Recipe, classes: int, weights: dict[str, Tensor]) -> Classifier:
    """Put a fine-tuned model together from its weights.

    Parameters
    ----------
    recipe : Recipe
        The recipe that trained it.
    classes : int
        The number of logits.
    weights : dict of Tensor
        Its `state_dict`.

    Returns
    -------
    Classifier
        In evaluation mode, on the device that holds the weights.
    """
    model = _without_values(recipe, classes)
    if model is None:
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers stay as they were
            model = Classifier(recipe, classes).to(weights["mean"].device)
    model.load_state_dict(weights, assign=True)
    return model.eval()


def _without_values(recipe: Recipe, classes: int) -> Classifier | None:
    """A model of shapes only, which saves drawing random weights, or None if saved weights cannot fill it."""
    if isinstance(recipe.model, OwnNetwork):  # its function may load weights, or keep tensors of its own
        return None
    try:
        with torch.device("meta"):
            model = Classifier(recipe, classes)
    except (RuntimeError, CervixError):  # some networks need values while they are built
        return None
    saved = model.state_dict()
    if any(name not in saved for name, _ in model.named_buffers()):  # such as Swin's table of positions
        return None
    return model


def restore(recipe: Recipe, classes: int, weights: Path, device: str) -> Classifier:
    """Load the model of a run from the file of weights that it kept.

    Parameters
    ----------
    recipe : Recipe
        The run's recipe.
    classes : int
        The run's number of classes.
    weights : Path
        The safetensors file.
    device : str
        Where the model is to compute, such as "cpu".

    Returns
    -------
    Classifier
        In evaluation mode.
    """
    return assemble(recipe, classes, load_file(weights, device=device))
