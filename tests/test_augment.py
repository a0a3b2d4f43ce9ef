"""The batched augmentations against torchvision's."""

import numpy as np
import plain
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from cervix_utils.training.augment import augment, draw
from cervix_utils.training.loop import load_images


@pytest.fixture
def images(cells):
    return load_images(cells.squares_file(48), "cpu", np.arange(0, 126, 9)) / 255


def test_equal_draws_give_torchvisions_images(images):
    draws = draw(len(images), torch.Generator().manual_seed(0))
    jittered, moved = augment(images, ("colour",), draws), augment(images, ("affine",), draws)
    for index, (_, _, b, c, s, h, angle, zoom, dx, dy) in enumerate((draws * 2 - 1).tolist()):
        image = functional.adjust_contrast(
            functional.adjust_brightness(images[index], 1 + b / 10), 1 + c / 10
        )
        image = functional.adjust_hue(functional.adjust_saturation(image, 1 + s / 20), h / 50)
        torch.testing.assert_close(jittered[index], image, atol=1e-3, rtol=0)
        shift = [round(48 * 0.05 * dx), round(48 * 0.05 * dy)]
        image = functional.affine(
            images[index], 15 * angle, shift, 1 + zoom / 20, 0.0, InterpolationMode.BILINEAR
        )
        torch.testing.assert_close(moved[index], image, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", list(plain.TRANSFORMS))
def test_a_batch_has_torchvisions_distribution(images, name):
    torch.manual_seed(0)
    copies = images[:1].expand(600, -1, -1, -1)
    ours = augment(copies, (name,), draw(600, torch.Generator().manual_seed(0)))
    theirs = torch.stack([plain.TRANSFORMS[name](image) for image in copies])
    for probe in torch.randn(6, 3, 4, 4):  # random views of the image at a coarse scale
        views = [
            (torch.nn.functional.avg_pool2d(x, 12) * probe).sum((1, 2, 3)).round(decimals=4)
            for x in (ours, theirs)
        ]
        assert views[0].std() > 0  # each image has its own draw
        assert ks_2samp(*views, method="asymp").pvalue > 0.001


def test_a_strong_change_of_hue_is_torchvisions():
    images = torch.rand(16, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    images[:, :, 0] = images[:, :1, 0]  # a row of greys, which have no hue
    images[:, 2, 1] = images[:, 1, 1]  # and one of reds and cyans, where the two ways round the circle meet
    draws = torch.full((16, 10), 0.5)
    draws[:, 5] = torch.linspace(0, 1, 16)
    stained = augment(images, ("stain",), draws)
    for image, ours, turns in zip(images, stained, torch.linspace(-0.15, 0.15, 16).tolist(), strict=True):
        torch.testing.assert_close(ours, functional.adjust_hue(image, turns), atol=1e-5, rtol=0)


def test_the_softest_focus_is_the_mean_of_each_pixels_neighbours(images):
    blurred = torch.nn.functional.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    torch.testing.assert_close(augment(images, ("focus",), torch.ones(len(images), 10)), blurred)
