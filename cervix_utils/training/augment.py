"""Augmentations of a whole batch at once, with a draw for each image. The papers' match torchvision's."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cervix_utils.data.windows import MARGIN
from cervix_utils.training.apple import with_cpu_fallback
from cervix_utils.training.recipes import AUGMENTATIONS

# Each image has ten random numbers. These are the columns that each augmentation reads.
DRAWS = 10
FLIP = 0
VERTICAL_FLIP = FOCUS = 1
COLOUR = slice(2, 6)  # brightness, contrast, saturation, hue
MOVEMENT = slice(6, 10)  # angle, zoom, shift across, shift down; for "affine" and for "turn"
# "outline" has five more: whether to cut, and how far the rectangle reaches left, up, right and down.
OUTLINE_DRAWS = 5
OUTLINE = slice(DRAWS, DRAWS + OUTLINE_DRAWS)


def draw(count: int, generator: torch.Generator, names: tuple[str, ...] = ()) -> Tensor:
    """Draw the random numbers with which `augment` changes some images.

    They are drawn on the CPU and always in full, so a seed means the same on every device and in any recipe.

    Parameters
    ----------
    count : int
        The number of images.
    generator : torch.Generator
        The source of the numbers.
    names : tuple of str
        The augmentations. Only "outline" needs numbers of its own.

    Returns
    -------
    Tensor
        A row for each image, uniform between 0 and 1.
    """
    columns = DRAWS + OUTLINE_DRAWS if "outline" in names else DRAWS
    return torch.rand(count, columns, generator=generator)


def augment(images: Tensor, names: tuple[str, ...], draws: Tensor, periphery: float = 0.0) -> Tensor:
    """Change each image of a batch in its own random way.

    Parameters
    ----------
    images : Tensor
        Batch × RGB × side × side, between 0 and 1.
    names : tuple of str
        Which of `AUGMENTATIONS` to apply. Their order does not matter.
    draws : Tensor
        The result of `draw`, on the images' device.
    periphery : float
        That of the images' window, which bends the sides of an "outline".

    Returns
    -------
    Tensor
        The changed images. "turn" also cuts a window's margin off.

    Examples
    --------
    >>> images = torch.rand(8, 3, 96, 96)
    >>> draws = draw(len(images), torch.Generator().manual_seed(0))
    >>> augment(images, ("flip", "colour"), draws).shape
    torch.Size([8, 3, 96, 96])
    """
    signed = draws * 2 - 1  # between -1 and 1
    side = images.shape[-1]
    if "flip" in names:
        images = _flip(images, draws[:, FLIP], axis=3, **AUGMENTATIONS["flip"])
    if "vertical flip" in names:
        images = _flip(images, draws[:, VERTICAL_FLIP], axis=2, **AUGMENTATIONS["vertical flip"])
    if "turn" in names:
        side = round(side / MARGIN)
        movement = AUGMENTATIONS["turn"]
        if "zoom" in names:
            movement = movement | AUGMENTATIONS["zoom"]
        images = _move(images, signed[:, MOVEMENT], side, "bicubic", **movement)
        images = images.clamp_(0, 1)  # bicubic interpolation overshoots at edges
    if "outline" in names:
        images = _random_outline(images, draws[:, OUTLINE], periphery, **AUGMENTATIONS["outline"])
    if "stain" in names:
        images = _jitter(images, signed[:, COLOUR], **AUGMENTATIONS["stain"])
    elif "colour" in names:
        images = _jitter(images, signed[:, COLOUR], **AUGMENTATIONS["colour"])
    if "affine" in names:
        images = _move(images, signed[:, MOVEMENT], side, "bilinear", **AUGMENTATIONS["affine"])
    if "focus" in names:
        images = _refocus(images, signed[:, FOCUS], **AUGMENTATIONS["focus"])
    return images


def _per_image(values: Tensor) -> Tensor:
    """One value for each image, shaped to apply to all its channels and pixels."""
    return values[:, None, None, None]


def _flip(images: Tensor, draws: Tensor, axis: int, probability: float) -> Tensor:
    chosen = _per_image(draws < probability)
    return images.flip(axis).lerp_(images, 1 - chosen.to(images.dtype))  # `where` is slow on a CPU


def _random_outline(
    images: Tensor, draws: Tensor, periphery: float, probability: float, shortest: float, longest: float
) -> Tensor:
    """Make some windows look as if their cell had been cropped, each to a rectangle of its own."""
    reach = (shortest + (longest - shortest) * draws[:, 1:]) / 2
    chosen = draws[:, :1] < probability
    return cut_outline(images, torch.where(chosen, reach, torch.inf), periphery)


def cut_outline(images: Tensor, reach: Tensor, periphery: float) -> Tensor:
    """Keep a rectangle of each window, and give the rest its mean colour, as `Window` does beyond a crop.

    `reach` has a row for each image: from the centre to the left, top, right and bottom, in window widths.
    """
    side = images.shape[-1]
    steps = (torch.arange(side, device=images.device) * 2 + 1) / side - 1
    stretch = (1 + periphery * (steps[:, None] ** 2 + steps**2)) / 2
    x, y = steps * stretch, steps[:, None] * stretch
    left, top, right, bottom = (_per_image(column) for column in reach.unbind(1))
    to_side = torch.minimum(x + left, right - x)
    to_top_or_bottom = torch.minimum(y + top, bottom - y)
    inside = torch.minimum(to_side, to_top_or_bottom).gt_(0)  # 1 inside the rectangle, and 0 outside
    area = inside * stretch**2  # a pixel of the periphery stands for more of the crop
    mean_colour = (images * area).sum(dim=(2, 3), keepdim=True) / area.sum(dim=(2, 3), keepdim=True)
    return (images * inside).add_(mean_colour * (1 - inside))


def _refocus(images: Tensor, signed: Tensor, strength: float) -> Tensor:
    """A step towards a blurred copy blurs an image, and a step away from it sharpens."""
    neighbours = _sum_of_neighbours(torch.ones_like(images[:1, :1]))  # nine, and fewer at the edges
    blurred = _sum_of_neighbours(images).div_(neighbours)
    return images.lerp(blurred, _per_image(strength * signed))


def _sum_of_neighbours(images: Tensor) -> Tensor:
    """The sum of the 3 × 3 pixels around each pixel. On a CPU, `avg_pool2d` takes several times as long."""
    padded = F.pad(images, (1, 1, 1, 1))
    columns = (padded[:, :, :-2] + padded[:, :, 1:-1]).add_(padded[:, :, 2:])
    return (columns[..., :-2] + columns[..., 1:-1]).add_(columns[..., 2:])


def _luma(images: Tensor) -> Tensor:
    """How bright each pixel looks."""
    red, green, blue = images.split(1, dim=1)
    return (red * 0.299).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _jitter(
    images: Tensor, signed: Tensor, brightness: float, contrast: float, saturation: float, hue: float
) -> Tensor:
    """In a fixed order, where torchvision draws one. At these strengths the four steps all but commute."""
    more_brightness = _per_image(brightness * signed[:, 0])
    more_contrast = _per_image(contrast * signed[:, 1])
    more_saturation = _per_image(saturation * signed[:, 2])
    hue_turns = _per_image(hue * signed[:, 3])

    images = (images * (1 + more_brightness)).clamp_(0, 1)
    # Contrast is the distance from the image's mean grey, and saturation that from the pixel's own grey.
    mean_grey = _luma(images).mean(dim=(2, 3), keepdim=True)
    images = images.lerp_(mean_grey, -more_contrast).clamp_(0, 1)
    images = images.lerp_(_luma(images), -more_saturation).clamp_(0, 1)
    return _turn_hue(images, hue_turns)


def _turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    """From RGB to hue, chroma and value, and back. In sixths of a turn, red is 0, green 2 and blue 4."""
    red, green, blue = images.split(1, dim=1)
    value = torch.maximum(torch.maximum(red, green), blue)
    lowest = torch.minimum(torch.minimum(red, green), blue)
    chroma = value - lowest

    # On either way round from red to cyan, one channel rises, then red falls, and then the third rises.
    travelled = (value - red) + (green - lowest) + (blue - lowest)
    from_red = travelled / chroma.clamp_min(1e-8)
    hue = from_red.copysign(green - blue) + 6 * turns

    # A channel is full within one sixth of its own hue, and has lost all the chroma at two sixths.
    channel_hues = torch.arange(0, 6, 2, device=images.device).view(3, 1, 1)
    difference = hue - channel_hues
    whole_turns = (difference / 6).round_()
    distance = difference.sub_(whole_turns, alpha=6).abs_()  # the short way round the circle
    lost = distance.sub_(1).clamp_(0, 1)
    return torch.addcmul(value, chroma, lost, value=-1)  # value - chroma × lost


def _move(
    images: Tensor, signed: Tensor, side: int, mode: str, degrees: float, shift: float, scale: float
) -> Tensor:
    """Turn, zoom and shift by whole pixels. Keeps the central `side` pixels, with black outside the image."""
    size = images.shape[-1]
    angle = math.radians(degrees) * signed[:, 0]
    zoom = 1 + scale * signed[:, 1]
    shift_in_pixels = (shift * side * signed[:, 2:]).round()

    # `grid_sample` asks where each new pixel comes from, on axes that cross the image from -1 to 1.
    pixels = torch.arange(side, device=images.device)
    centres = (pixels * 2 + 1 + size - side) / size - 1
    across, down = (shift_in_pixels * 2 / size).unbind(1)
    x = centres[None, None, :] - across[:, None, None]
    y = centres[None, :, None] - down[:, None, None]
    cos = (angle.cos() / zoom)[:, None, None]
    sin = (angle.sin() / zoom)[:, None, None]
    sources = torch.stack([cos * x + sin * y, cos * y - sin * x], dim=-1)
    return with_cpu_fallback(F.grid_sample, images, sources, mode=mode, align_corners=False)
