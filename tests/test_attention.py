"""Grad-CAM and its statistics, on an attention map that we plant."""

from dataclasses import replace

import numpy as np
import plain
import pytest
import torch
from conftest import TOY
from safetensors.torch import save_file

from cervix_utils.data.splits import Split
from cervix_utils.engine.entries import Entry
from cervix_utils.errors import CervixError
from cervix_utils.experiments.attention import Explain, LayerGradients, map_pictures, nucleus_statistics
from cervix_utils.experiments.gradcam import activation_maps, patch_gradients
from cervix_utils.training.loop import load_images
from cervix_utils.training.models import Classifier, build
from cervix_utils.training.results import Result, outcomes
from cervix_utils.training.runs import Run

RECIPE = replace(TOY, size=32)


@pytest.fixture
def planted_run(cells, tmp_path):
    """A ViT whose evidence for "abnormal" is how dark its patches are, so it must look at the nucleus."""
    model = Classifier(RECIPE, 2).requires_grad_(False)
    network, last = model.network, model.network.blocks[-1]
    for name, parameter in network.named_parameters():
        parameter.fill_("norm" in name and name.endswith("weight"))
    signs = torch.tensor([1.0, -1.0])
    network.patch_embed.proj.weight[:2] = -signs.view(2, 1, 1, 1) / (3 * 8 * 8)  # channel 0 is darkness
    network.patch_embed.proj.bias[:4] = torch.cat([0.3 * signs, 5 * signs])
    network.cls_token[0, 0, 2:4] = 5 * signs
    last.attn.qkv.weight[64, 0] = last.attn.proj.weight[0, 0] = 1  # the class token gathers its mean
    network.head.weight[1, 0], network.head.bias[1] = 1, 1
    save_file({name: value.contiguous() for name, value in model.state_dict().items()}, tmp_path / "weights")
    return Run(cells, 2, Split("cell", 2), 0, RECIPE)


def compute(job, folder):
    return job.compute(job.inputs() | {"weights": folder / "weights"}, "cpu")


@pytest.fixture
def planted(planted_run, tmp_path):
    return lambda job, *arguments: compute(job(planted_run, *arguments), tmp_path).table


def test_small_maps_in_the_table_show_what_the_full_ones_do(planted_run, tmp_path):
    full = compute(Explain(planted_run), tmp_path).kept["maps"]["maps"]
    job = Explain(planted_run, small_maps=True)
    output = compute(job, tmp_path)
    assert not output.kept and "small_maps" not in Explain(planted_run).describe()
    results = [Result(job, Entry(job.kind, job.describe(), 0, output.table, output.notes, {}))]
    pictures = map_pictures(results, outcomes(results), kept=None, count=20)
    stretched = np.array([heat for _, _, heat in pictures[1::2]], float)
    assert np.corrcoef(stretched.ravel(), full[:20].ravel())[0, 1] > 0.95


def test_a_planted_map_is_found_and_the_baselines_miss_it(planted):
    found = {
        name: planted(Explain, name, (0.1,)).mean() for name in ("GradCAM", "centred blob", "random weights")
    }
    cam = found.pop("GradCAM")
    assert cam["prediction"] == 1
    assert cam["peak_in_nucleus"] > 0.7 and cam["share_in_nucleus"] > 3 * cam["nucleus_area"]
    for baseline in found.values():
        assert baseline["share_in_nucleus"] < cam["share_in_nucleus"] - 0.1


def test_no_gradient_reaches_the_patches_after_the_last_attention(planted):
    largest = planted(LayerGradients).set_index("layer")["largest_patch_gradient"]
    assert largest["norm1"] > 0 and not largest[["attn", "norm2", "output"]].any()


def test_batched_maps_equal_the_packages_own_one_by_one(cells):
    torch.manual_seed(0)
    model, theirs = Classifier(RECIPE, 2), build(RECIPE.model, 2, 32, None)
    theirs.load_state_dict(model.network.state_dict())
    images = load_images(cells.squares_file(32), "cpu", np.arange(0, 126, 6))
    expected = plain.maps(theirs, model.normalise(images / 255))
    assert expected.max() > 0.99
    np.testing.assert_allclose(activation_maps(model, images)[0], expected, atol=2e-3)


def test_a_distilled_vit_has_maps_and_they_lie_over_its_patches_only():
    torch.manual_seed(0)
    model = Classifier(replace(TOY, model="deit_tiny_distilled_patch16_224.fb_in1k", size=40), 2).eval()
    images = torch.randint(256, (4, 3, 40, 40), dtype=torch.uint8)
    maps, _ = activation_maps(model, images)
    assert maps.shape == (4, 40, 40) and maps[:, :32, :32].max() > 0.9
    assert not maps[:, 32:].any() and not maps[:, :, 32:].any()
    largest = patch_gradients(model, images)
    assert largest["norm1"] > 0 and largest["output"] == 0


def test_a_cnn_is_told_that_it_has_no_maps():
    with pytest.raises(CervixError, match="not for this ResNet"):
        activation_maps(Classifier(replace(RECIPE, model="toy_cnn"), 2), torch.zeros(1, 3, 32, 32))


def test_nucleus_statistics_on_a_worked_example():
    maps = np.array([[[1, 0.5], [0.5, 0]], [[0, 0], [0, 0]]], np.float32)
    found = nucleus_statistics(maps, np.array([[[True, False], [False, False]]] * 2))
    expected = {"nucleus_area": [0.25, 0.25], "share_in_nucleus": [0.5, 0.25], "peak_in_nucleus": [1, 0.25]}
    assert {name: values.tolist() for name, values in found.items()} == expected
