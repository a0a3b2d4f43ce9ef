"""What a GPU needs of the loop. The tests that need a card run with `pytest --gpu tests/test_cuda.py`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import TOY
from torch.utils._python_dispatch import TorchDispatchMode

from cervix_utils.data.splits import Split
from cervix_utils.engine.worker import perform
from cervix_utils.profiles import PAPER, SMOKE
from cervix_utils.training import catalogue, loop
from cervix_utils.training.models import Classifier
from cervix_utils.training.recipes import AUGMENTATIONS
from cervix_utils.training.runs import Run, every_fold

FOLDS = Split("cell", 3)


@pytest.fixture
def on_card(monkeypatch, pytestconfig):
    if not pytestconfig.getoption("gpu"):
        pytest.skip("needs a CUDA GPU, and --gpu")
    monkeypatch.setattr("cervix_utils.training.runs.pretrained_file", lambda _: None)

    def logits(runs):
        finished = perform([(run, run.inputs()) for run in runs], "cuda:0")
        return [entry.table.filter(like="logit").to_numpy(float) for entry, _ in finished]

    return logits


@pytest.mark.parametrize(
    "recipe", [TOY, replace(SMOKE.ours["grey"], augment=tuple(AUGMENTATIONS), smoothing=0.1)]
)
def test_a_step_reads_no_value_on_the_host(cells, recipe):
    """Such a step could not be recorded as a CUDA graph."""
    tags = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is not torch.ops.aten.index.Tensor:  # its shape is dynamic only for masks
                tags.update(func.tags)
            return func(*args, **(kwargs or {}))

    images = loop.load_images(recipe.images_file(cells), "cpu")
    trainer = loop.Trainer(Classifier(recipe, 2), recipe, images, cells.labels(2))
    steps = trainer.epoch(0, torch.Generator())
    next(steps)  # the first step is never recorded, so it may set things up
    with Watch():
        next(steps)
    assert tags and not tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def test_jobs_that_fit_a_workers_room_go_together_and_keep_their_own_results(cells, engine, monkeypatch):
    runs = every_fold(cells, 2, FOLDS, TOY, seeds=2)
    engine.complete(runs[:1])
    sizes, submit = [], engine._executor.submit
    monkeypatch.setattr(engine._executor, "card_memory", 2.5 * runs[0].memory)
    monkeypatch.setattr(
        engine._executor, "submit", lambda tasks, _: sizes.append(len(tasks)) or submit(tasks)
    )
    entries = engine.complete(runs)
    assert sizes == [2, 2, 1]
    ((alone, _),) = submit([(runs[2], runs[2].inputs())]).result()
    assert entries[2].table.equals(alone.table)


def test_a_model_of_unknown_size_has_its_worker_to_itself(cells):
    large = replace(PAPER.paper_a, model="vit_large_patch16_224.augreg_in21k_ft_in1k")
    assert Run(cells, 2, FOLDS, 0, large).memory == np.inf


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_replayed_step_trains_as_the_step_itself(cells, on_card, monkeypatch, dtype):
    monkeypatch.setattr(loop, "precision", lambda _: dtype)
    runs = [Run(cells, 2, FOLDS, 0, replace(TOY, epochs=6, augment=("flip", "colour", "affine")))]
    (replayed,) = on_card(runs)
    monkeypatch.setattr(loop, "Replay", lambda: lambda step, *inputs: step(*inputs))
    np.testing.assert_allclose(replayed, on_card(runs)[0], atol=0.02)
    assert np.ptp(replayed) > 0.5


def test_runs_side_by_side_train_as_they_do_alone(cells, on_card):
    recipe = replace(SMOKE.ours["grey"], model=catalogue.VIT_TINY, size=32, epochs=6, batch=16, drop_path=0.3)
    runs = every_fold(cells, 7, FOLDS, recipe)
    for run, together in zip(runs, on_card(runs), strict=True):
        np.testing.assert_allclose(together, on_card([run])[0], atol=0.02)


@pytest.mark.parametrize("name", sorted({*PAPER.architectures, *PAPER.b_baselines}))
def test_every_baseline_trains_on_a_card(cells, on_card, name):
    (logits,) = on_card([Run(cells, 2, FOLDS, 0, replace(TOY, model=name, size=64, rate=1e-4))])
    assert np.isfinite(logits).all() and np.ptp(logits) > 0
