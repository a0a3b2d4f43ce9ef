"""Augmentations of a whole batch at once, with a draw for each image. The papers' match torchvision's."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cervix_utils.data.windows import MARGIN
from cervix_utils.training.recipes import AUGMENTATIONS

DRAWS = 10  # for one image: the flip; vertical flip or focus; four for colour; four for affine or turn


def draw(count: int, generator: torch.Generator) -> Tensor:
    """Uniform in [0, 1). Drawn on the CPU and always in full, so a seed means the same on every device."""
    return torch.rand(count, DRAWS, generator=generator)


def augment(images: Tensor, names: tuple[str, ...], draws: Tensor) -> Tensor:
    """`images` are batch × RGB × size × size, between 0 and 1."""
    for column, (name, axis) in enumerate([("flip", -1), ("vertical flip", -2)]):
        if name in names:
            chosen = draws[:, column, None, None, None] < AUGMENTATIONS[name]["probability"]
            images = torch.where(chosen, images.flip(axis), images)
    signed = draws * 2 - 1
    if "turn" in names:
        side = round(images.shape[-1] / MARGIN)
        images = _affine(images, signed[:, 6:], side, "bicubic", **AUGMENTATIONS["turn"]).clamp_(0, 1)
    if "colour" in names:
        images = _jitter(images, signed[:, 2:6], **AUGMENTATIONS["colour"])
    if "affine" in names:
        images = _affine(images, signed[:, 6:], images.shape[-1], "bilinear", **AUGMENTATIONS["affine"])
    if "focus" in names:
        blurred = F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
        images = images.lerp(blurred, AUGMENTATIONS["focus"]["strength"] * signed[:, 1, None, None, None])
    return images


def _luma(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (red * 0.299).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _jitter(
    images: Tensor, signed: Tensor, brightness: float, contrast: float, saturation: float, hue: float
) -> Tensor:
    """In a fixed order, where torchvision draws one. At these strengths the four steps all but commute."""
    b, c, s, h = signed[:, :, None, None, None].unbind(1)
    images = (images * (1 + brightness * b)).clamp_(0, 1)
    images = images.lerp_(_luma(images).mean((2, 3), keepdim=True), -contrast * c).clamp_(0, 1)
    images = images.lerp_(_luma(images), -saturation * s).clamp_(0, 1)
    return _turn_hue(images, hue * h)


def _turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    value = torch.maximum(torch.maximum(red, green), blue)
    chroma = value - torch.minimum(torch.minimum(red, green), blue)
    scaled = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, scaled) / chroma.clamp_min(1e-8) + 6 * turns
    # Each channel falls off with the hue's distance, round the circle, from that channel's own.
    away = sixths - torch.arange(0, 6, 2, device=images.device).view(3, 1, 1)
    away = away.sub_((away / 6).round_(), alpha=6).abs_()
    return torch.addcmul(value, chroma, away.sub_(1).clamp_(0, 1), value=-1)


def _affine(
    images: Tensor, signed: Tensor, side: int, mode: str, degrees: float, shift: float, scale: float
) -> Tensor:
    """The central `side` pixels of the result: black outside the image, and shifted by whole pixels."""
    size = images.shape[-1]
    angle, zoom = math.radians(degrees) * signed[:, 0], 1 + scale * signed[:, 1]
    dx, dy = ((shift * side * signed[:, 2:]).round() * 2 / size).unbind(1)
    cos, sin = angle.cos() / zoom, angle.sin() / zoom
    steps = (torch.arange(side, device=images.device) * 2 + 1 + size - side) / size - 1
    x, y = (steps - dx[:, None])[:, None, :], (steps - dy[:, None])[:, :, None]
    cos, sin = cos[:, None, None], sin[:, None, None]
    grid = torch.stack([cos * x + sin * y, cos * y - sin * x], dim=-1)
    return F.grid_sample(images, grid, mode, align_corners=False)
