"""The loop, its schedule, and its checkpoints."""

import copy
from dataclasses import replace

import numpy as np
import plain
import pytest
import torch
from conftest import TOY
from timm.models.vision_transformer import VisionTransformer

from cervix_utils.data.splits import Split
from cervix_utils.engine import devices
from cervix_utils.engine.worker import perform
from cervix_utils.errors import CervixError
from cervix_utils.experiments.memory import PeakMemory
from cervix_utils.profiles import PAPER, SMOKE
from cervix_utils.stats.metrics import score_runs, summarise
from cervix_utils.training import catalogue, checkpoint, loop
from cervix_utils.training.augment import augment, draw
from cervix_utils.training.models import Classifier, build
from cervix_utils.training.recipes import AUGMENTATIONS
from cervix_utils.training.results import Result, outcomes
from cervix_utils.training.runs import Run, every_fold
from cervix_utils.training.speedups import speed_up

FOLDS = Split("cell", 3)


def test_a_tiny_model_learns(cells, engine):
    runs = every_fold(cells, 2, FOLDS, replace(TOY, epochs=25, decay=0.97))
    results = list(map(Result, runs, engine.complete(runs)))
    assert outcomes(results)["correct"].mean() > 0.85
    assert all(r.notes["training_loss"][-1] < 0.7 * r.notes["training_loss"][0] for r in results)


def test_the_tuned_loop_follows_the_plain_one(cells):
    recipe = replace(TOY, epochs=4, rate=1e-3, augment=tuple(plain.TRANSFORMS))
    images, labels = loop.load_images(cells.squares_file(recipe.size), "cpu"), cells.labels(2)
    tuned, theirs = Classifier(recipe, 2), build(recipe.model, 2, recipe.size, None)
    theirs.load_state_dict(tuned.network.state_dict())

    def same_batches(generator):
        for _ in range(recipe.epochs):
            order, draws = torch.randperm(len(images), generator=generator), draw(len(images), generator)
            inputs = tuned.normalise(augment(images[order] / 255, recipe.augment, draws))
            yield list(zip(inputs.split(16), torch.tensor(labels)[order].split(16), strict=True))[:-1]

    trainer, generator = loop.Trainer(tuned, recipe, images, labels), torch.Generator().manual_seed(1)
    before = tuned(images / 255)
    for epoch, _ in enumerate(
        plain.fit(theirs, recipe, same_batches(torch.Generator().manual_seed(1)), labels)
    ):
        list(trainer.epoch(epoch, generator))
        torch.testing.assert_close(
            tuned(images / 255), theirs(tuned.normalise(images / 255)), atol=1e-4, rtol=0
        )
    assert (tuned(images / 255) - before).abs().max() > 0.1


@pytest.mark.parametrize("name", [catalogue.TOY_VIT, catalogue.TOY_CNN])
def test_a_step_on_another_device_mixes_no_devices(cells, name):
    recipe = replace(SMOKE.ours["grey"], model=name, augment=tuple(AUGMENTATIONS), batch=100)
    images = loop.load_images(recipe.images_file(cells), "meta")
    trainer = loop.Trainer(Classifier(recipe, 2), recipe, images, cells.labels(2))
    assert next(trainer.epoch(0, torch.Generator())).is_meta
    assert len(trainer.optimiser.state) == len(list(trainer.model.parameters()))


@pytest.mark.parametrize(
    "name", sorted({PAPER.a_model, PAPER.b_model, *PAPER.architectures, *PAPER.b_baselines})
)
def test_the_paper_profile_fits_one_workers_share_of_a_card(name):
    """Counted in float32, which is more than mixed precision needs, beside all of SIPaKMeD."""
    recipe = replace(PAPER.paper_b.backbone, model=name, batch=64 if name == PAPER.a_model else 32)
    with torch.device("meta"):
        model = Classifier(recipe, 2)
        cells = torch.empty(4049, 3, 224, 224, dtype=torch.uint8)
    trainer = loop.Trainer(model, recipe, cells[: recipe.batch], np.arange(recipe.batch) % 2)
    with PeakMemory() as memory:
        list(trainer.epoch(0, torch.Generator()))
    weights = sum(parameter.nbytes for parameter in model.parameters())
    assert 3 * weights < memory.peak < devices.CARD_MEMORY_PER_WORKER - 3 * weights - 2 * cells.nbytes


def test_a_short_run_is_the_start_of_a_long_one(cells):
    short, long = (Run(cells, 2, FOLDS, 0, replace(TOY, epochs=epochs)) for epochs in (3, 5))
    first, second = (
        entry.table for entry, _ in perform([(run, run.inputs()) for run in (short, long)], "cpu")
    )
    assert first.equals(second[: len(first)])


def finish(steps):
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


@pytest.mark.parametrize("recipe", [TOY, replace(SMOKE.ours["grey"], model=catalogue.TOY_CNN, batch=16)])
@pytest.mark.parametrize("damaged", [False, True])
def test_a_long_run_resumes_from_its_last_epoch_with_the_same_result(
    cells, tmp_path, monkeypatch, recipe, damaged
):
    run = Run(cells, 2, FOLDS, 0, replace(recipe, epochs=4), keep={"weights"})
    inputs = run.inputs() | {"checkpoint": tmp_path / "saved"}
    undisturbed = finish(run.compute(inputs, "cpu"))
    assert not inputs["checkpoint"].exists()

    monkeypatch.setattr(checkpoint, "LONG_S", 0)
    next(share for share in run.compute(inputs, "cpu") if share > 0.6)  # stops inside the third epoch
    if damaged:
        content = bytearray(inputs["checkpoint"].read_bytes())
        content[len(content) // 2 :] = bytes(len(content) - len(content) // 2)
        inputs["checkpoint"].write_bytes(content)
    epochs, epoch = [], loop.Trainer.epoch
    monkeypatch.setattr(loop.Trainer, "epoch", lambda self, n, g: epochs.append(n) or epoch(self, n, g))
    resumed = finish(run.compute(inputs, "cpu"))
    assert epochs == ([0, 1, 2, 3] if damaged else [2, 3])
    assert resumed.table.equals(undisturbed.table) and len(resumed.notes["seconds"]) == 4
    np.testing.assert_equal(resumed.kept, undisturbed.kept)


def test_a_seed_changes_the_training_and_a_draw_changes_the_folds(cells):
    runs = every_fold(cells, 2, FOLDS, TOY, seeds=2, splits=2)
    first_folds = [run for run in runs if run.fold == 0]
    assert [(run.split.seed, run.seed) for run in first_folds] == [(0, 0), (0, 1), (1, 2), (1, 3)]
    assert len({tuple(run.parts.test) for run in first_folds}) == 2 and len(runs) == 12


def test_a_diverged_run_is_reported_and_not_averaged(cells, engine):
    runs = [
        Run(cells, 2, FOLDS, fold, replace(TOY, rate=rate)) for fold, rate in enumerate((1e-3, 1e-3, 1e9))
    ]
    results = list(map(Result, runs, engine.complete(runs)))
    row = summarise(score_runs({"mixed": results})).loc["mixed"]
    assert np.isnan(row["accuracy"]) and "1 of 3 runs diverged" in row["note"]
    with pytest.raises(CervixError, match="diverged"):
        outcomes(results)


def test_the_schedule_and_class_weights():
    recipe = PAPER.paper_a
    factors = [recipe.rate_factor(epoch, step, 2) for epoch in range(4) for step in range(2)]
    assert factors == pytest.approx([0.25, 0.5, 0.75, 1, 1, 1, 0.9, 0.9])
    assert recipe.loss_weights(np.array([0, 1, 1, 1])) == pytest.approx([2 * 1.3, 2 / 3 * 0.7])
    ours = replace(PAPER.ours["colour"], epochs=3, warmup_epochs=1)
    factors = [ours.rate_factor(epoch, step, 2) for epoch in range(3) for step in range(2)]
    assert factors == pytest.approx([0.5, 1, 1, 0.854, 0.5, 0.146], abs=1e-3)
    assert ours.loss_weights(np.array([0, 1, 1, 1, 1, 2]), 3) ** 2 == pytest.approx([2, 0.5, 2])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"augment": ("flips",)}, "No augmentation"),
        ({"rate": "1e-4"}, "rate cannot be"),
        ({"batch": 0}, "batch cannot be"),
        ({"size": 30}, "4 divides"),
        ({"augment": "turn"}, "needs a window"),
        ({"model": "resnet18"}, "full timm tag"),
    ],
)
def test_a_bad_recipe_names_the_cause(change, cause):
    with pytest.raises(CervixError, match=cause):
        replace(TOY, **change)


def test_running_out_of_memory_says_what_to_lower(cells, monkeypatch):
    def overflow(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(loop, "train", overflow)
    with pytest.raises(CervixError, match=r"does not fit.*Lower --workers.*batch"):
        perform([(Run(cells, 2, FOLDS, 0, TOY), {})], "cpu")


@pytest.mark.parametrize(
    ("cards", "gib", "cores", "expected"), [(1, 15, 2, 1), (2, 15, 8, 2), (2, 80, 16, 12)]
)
def test_workers_spread_over_every_card(monkeypatch, cards, gib, cores, expected):
    names = [f"cuda:{index}" for index in range(cards)]
    monkeypatch.setattr(devices, "accelerators", lambda: names)
    monkeypatch.setattr(devices.joblib, "cpu_count", lambda: cores)
    monkeypatch.setattr(devices, "HOST_MEMORY_PER_WORKER", 1)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: type("Card", (), {"total_memory": gib * 2**30})
    )
    assert sorted(devices.worker_devices()) == sorted(names * (expected // cards))


@pytest.mark.parametrize("options", [{}, {"qk_norm": True}, {"attn_drop_rate": 0.5}])
def test_attention_in_bfloat16_follows_timms(options):
    torch.manual_seed(0)
    theirs = VisionTransformer(16, 4, embed_dim=24, depth=3, num_heads=2, **options)
    for block in theirs.blocks:
        torch.nn.init.normal_(block.attn.qkv.weight, std=0.3)  # or every token gets the same attention
    ours, images = speed_up(copy.deepcopy(theirs)), torch.randn(4, 3, 16, 16)
    gradients = []
    for network in (ours, theirs):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16):
            network(images).float().square().sum().backward()
        gradients.append(network.blocks[0].attn.qkv.weight.grad)
    assert (gradients[0] - gradients[1]).norm() < 0.05 * gradients[1].norm()
