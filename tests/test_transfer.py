"""The parts of the transfer recipe, and the shifts that stand for another laboratory."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cervix_utils import CervixError, Result, Run, Shift, Split, Transfer, Window
from cervix_utils.profiles import CPU, OUR_RECIPES, SMOKE, stretched
from cervix_utils.training.augment import cut_outline
from cervix_utils.training.losses import MergedLoss
from cervix_utils.training.models import Classifier

RECIPE = replace(SMOKE.transfer["colour"], size=32, views=1)


@pytest.mark.parametrize("periphery", [0, 1])
def test_an_outline_looks_like_the_window_of_a_smaller_crop(periphery):
    window, pixel_size = Window(20, periphery=periphery), 0.2
    ramp = np.linspace(40, 220, 300).astype(np.uint8)
    field = np.dstack([*np.meshgrid(ramp, ramp), np.full((300, 300), 90, np.uint8)])
    whole, cropped = (window.cut(pixels, pixel_size, 64) for pixels in (field, field[110:190, 110:190]))

    reach = torch.full((1, 4), 40 * pixel_size / window.width)
    outlined = cut_outline(torch.tensor(whole).permute(2, 0, 1)[None].float(), reach, periphery)
    error = np.abs(outlined[0].permute(1, 2, 0).numpy() - cropped)
    assert error.mean() < 1 < 4 < np.abs(whole.astype(float) - cropped).mean()


@given(st.tuples(*[st.integers(20, 235)] * 3), st.tuples(*[st.integers(20, 235)] * 3))
def test_a_matching_shift_gives_one_colour_the_other(colour, wanted):
    tables = [pd.DataFrame([each], columns=["mean_r", "mean_g", "mean_b"]) for each in (colour, wanted)]
    image = torch.tensor(colour).view(1, 3, 1, 1).expand(1, 3, 32, 32) / 255
    shifted = 255 * Shift.matching(*tables).apply(image, RECIPE)
    np.testing.assert_allclose(shifted[0, :, 0, 0], wanted, atol=3.5)


def test_blur_removes_detail_and_keeps_the_colour():
    noise = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    blurred = Shift(blur=1.5).apply(noise, RECIPE)
    assert blurred.std() < noise.std() / 3 and abs(blurred.mean() - noise.mean()) < 0.01


def test_impossible_shifts_are_refused():
    with pytest.raises(CervixError, match="three densities"):
        Shift(density=(1, 0, 1))
    with pytest.raises(CervixError, match="window"):
        Shift(outline=16).apply(torch.rand(1, 3, 16, 16), SMOKE.paper_a)


def test_at_home_only_held_out_cells_are_scored_and_a_shift_changes_them(cells, engine):
    run = Run(cells, 7, Split("batch", 3), 0, RECIPE, keep={"weights"})
    jobs = [run, Transfer(run, cells), Transfer(run, cells, Shift(density=(2, 1, 0.5)))]
    trained, unshifted, shifted = map(Result, jobs, engine.complete(jobs))
    assert np.array_equal(shifted.cells, run.parts.test)
    np.testing.assert_allclose(unshifted.logits, trained.logits, atol=2e-3)
    assert np.abs(shifted.logits - trained.logits).max() > 0.01


def test_the_merged_loss_sums_probabilities_and_counts_both_classes_alike():
    labels = np.array([0, 0, 0, 1, 2])
    probabilities = torch.tensor([[0.8, 0.1, 0.1]] * 3 + [[0.5, 0.1, 0.4], [0.5, 0.4, 0.1]])
    loss = MergedLoss(labels, [0, 1, 1], torch.device("cpu"))(probabilities.log(), torch.tensor(labels))
    assert loss.item() == pytest.approx(-(np.log(0.8) + np.log(0.5)) / 2)


def test_a_shortened_vit_has_only_its_first_blocks():
    def parameters(blocks):
        recipe = replace(CPU.transfer["colour"], blocks=blocks)
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in Classifier(recipe, 6, None).parameters())

    assert parameters(0) - parameters(6) == 6 * (parameters(2) - parameters(1)) > 0


@given(st.sampled_from(list(OUR_RECIPES)), st.integers(10, 200_000), st.integers(10, 200_000))
def test_more_cells_never_get_more_epochs(recipe, first, second):
    networks = getattr(CPU, recipe)
    few, many = (stretched(networks, recipe, cells) for cells in sorted([first, second]))
    for name, network in networks.items():
        assert 2 <= many[name].epochs <= few[name].epochs <= 4 * network.epochs
        assert many[name].warmup_epochs < many[name].epochs
