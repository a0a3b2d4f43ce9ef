"""How near a training step comes to the rate at which one core multiplies large matrices.

All times are those that one thread spends on its core, so other programs disturb them little.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import default_members, machine, report
from torch.utils.flop_counter import FlopCounterMode

from cervix_utils.data.windows import MARGIN
from cervix_utils.deploy.member import BATCH, Member
from cervix_utils.engine.devices import precision
from cervix_utils.engine.jobs import Inputs, Job, Output
from cervix_utils.engine.worker import perform
from cervix_utils.profiles import CPU
from cervix_utils.training.loop import Trainer
from cervix_utils.training.models import Classifier
from cervix_utils.training.recipes import Recipe
from cervix_utils.training.speedups import linear

MATRIX_SIDE = 1024


def core_seconds(work: Callable[[], object]) -> float:
    began = time.thread_time()
    work()
    return time.thread_time() - began


def operations_in_a_step(recipe: Recipe) -> int:
    """The multiplications and additions of the step's matrix products, counted on shapes alone."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        Classifier(recipe, 2)(torch.empty(recipe.batch, 3, recipe.size, recipe.size)).sum().backward()
    return counter.get_total_flops()


def measure(recipe: Recipe, steps: int) -> dict:
    side = round(recipe.size * MARGIN) if recipe.window else recipe.size
    images = torch.randint(0, 256, (steps * recipe.batch, 3, side, side), dtype=torch.uint8)
    model = Classifier(recipe, 2)
    epoch = Trainer(model, recipe, images, np.arange(len(images)) % 2, (0, 1)).epoch(0, torch.Generator())
    matrix = torch.randn(MATRIX_SIDE, MATRIX_SIDE, dtype=precision(torch.device("cpu")))

    step_times, product_times = [], []
    for _ in range(steps):  # in turns, as a shared machine's speed drifts
        step_times.append(core_seconds(lambda: next(epoch)))
        product_times.append(core_seconds(lambda: linear(matrix, matrix, None)))
    step_s = np.median(step_times)
    matrix_rate = 2 * MATRIX_SIDE**3 / np.median(product_times)

    member = Member(model.eval(), heads={})
    predict_s = np.median([core_seconds(lambda: member.features(images[:BATCH])) for _ in range(5)])
    return {
        "network": f"{recipe.network_title}, {recipe.size} px",
        "images_per_s": recipe.batch / step_s,
        "matrix_gflops": matrix_rate / 1e9,
        "percent_of_matrix_rate": 100 * operations_in_a_step(recipe) / step_s / matrix_rate,
        "predict_ms_per_cell": 1000 * predict_s / BATCH,
    }


@dataclass(frozen=True)
class Timing(Job):
    """`measure` as a job, so that it has a worker's settings of threads and memory."""

    recipe: Recipe
    steps: int

    kind = "timing"

    def describe(self) -> dict:
        return {}

    def compute(self, inputs: Inputs, device: str) -> Output:
        return Output(pd.DataFrame(), notes=measure(self.recipe, self.steps))


def rows(steps: int) -> Iterator[dict]:
    recipes = {"paper A": CPU.paper_a, "paper A, six blocks": replace(CPU.paper_a, blocks=6)}
    recipes |= {f"transfer, {name}": recipe for name, recipe in CPU.transfer.items()}
    recipes |= {f"default, {name}": recipe for name, recipe in default_members().items()}
    for name, recipe in recipes.items():
        (finished,) = perform([(Timing(recipe, steps), {})], "cpu")
        yield {"name": name} | finished.entry.notes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv", type=Path, help="where to write the results")
    parser.add_argument("--steps", type=int, default=30, help="the median is of so many")
    given = parser.parse_args()
    print(machine())
    report(rows(given.steps), given.csv)


if __name__ == "__main__":
    main()
