"""The one training loop. Cells stay on the device as bytes, and the host waits for it once an epoch."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cervix_utils.data.splits import Parts
from cervix_utils.engine.devices import precision
from cervix_utils.engine.jobs import Inputs, Output, Steps
from cervix_utils.training.augment import augment, draw
from cervix_utils.training.checkpoint import Checkpoint, History
from cervix_utils.training.losses import MergedLoss, cross_entropy
from cervix_utils.training.models import Classifier
from cervix_utils.training.recipes import Recipe
from cervix_utils.training.replay import Replay

FLOAT16_MAX = float(np.finfo(np.float16).max)  # logits are stored in 16 bits


def start(
    recipe: Recipe, classes: int, seed: tuple[int, ...], pretrained: Path | None
) -> tuple[Classifier, torch.Generator]:
    """A new model, and the random generator of its batches. Recipes with one seed get the same batches."""
    model_seed, batch_seed = np.random.SeedSequence(seed).generate_state(2).tolist()
    torch.manual_seed(model_seed)
    return Classifier(recipe, classes, pretrained), torch.Generator().manual_seed(batch_seed)


def train(
    model: Classifier,
    generator: torch.Generator,
    labels: np.ndarray,
    parts: Parts,
    keep: Collection[str],
    inputs: Inputs,
    device: str,
    merged_class: Sequence[int] = (),
) -> Steps:
    """Train the model, and record its logits for the held-out cells after each epoch."""
    recipe = model.recipe
    images = load_images(inputs["images"], device, parts.train)
    trainer = Trainer(model, recipe, images, labels[parts.train], merged_class)
    held_out = load_images(inputs["images"], device, parts.test)
    checkpoint = Checkpoint(inputs.get("checkpoint"), model, trainer.optimiser, trainer.scaler, generator)
    history = checkpoint.resume()

    epochs_left = range(len(history.losses), recipe.epochs)
    steps_done = 0
    for epoch in epochs_left:
        began = time.perf_counter()
        step_losses = []
        for step_loss in trainer.epoch(epoch, generator):
            step_losses.append(step_loss)
            steps_done += 1
            yield steps_done / (len(epochs_left) * trainer.steps)
        loss = torch.stack(step_losses).mean().item()
        is_scored = epoch + 1 in recipe.scored_epochs
        logits = apply(model, held_out, recipe.batch) if is_scored else np.zeros(1)
        history.add_time(time.perf_counter() - began)
        has_diverged = not (np.isfinite(loss) and np.abs(logits).max() <= FLOAT16_MAX)
        if has_diverged:
            break
        history.losses.append(round(loss, 6))
        if is_scored:
            history.logits.append(torch.from_numpy(logits))
        checkpoint.save_if_long(history, recipe.epochs)

    table = _logits_table(history, recipe.scored_epochs, parts.test, model.classes)
    output = Output(table, {"training_loss": history.losses, "seconds": history.seconds})
    if "weights" in keep:
        output.kept["weights"] = {name: value.cpu().numpy() for name, value in model.state_dict().items()}
    if "features" in keep:
        all_images = load_images(inputs["images"], device)
        output.kept["features"] = {"features": apply(model.eval().features, all_images, recipe.batch)}
    return output


class Trainer:
    """A model with its optimiser and training cells, which `epoch` takes one pass further.

    For a recipe with a `merged_loss`, `merged_class` says which wider class each class belongs to.
    """

    def __init__(
        self,
        model: Classifier,
        recipe: Recipe,
        images: Tensor,
        labels: np.ndarray,
        merged_class: Sequence[int] = (),
    ) -> None:
        device = images.device
        self.model = model.to(device)
        self.recipe = recipe
        self.images = images
        self.labels = torch.as_tensor(labels, device=device)
        self.steps = max(1, len(images) // recipe.batch)  # a last, incomplete batch is left out
        self.class_weights = None
        if (weights := recipe.loss_weights(labels, model.classes)) is not None:
            self.class_weights = torch.tensor(weights, dtype=torch.float32, device=device)
        self.merged_loss = MergedLoss(labels, merged_class, device) if recipe.merged_loss else None
        self.optimiser = torch.optim.AdamW(
            model.parameters(),
            recipe.rate,
            weight_decay=recipe.weight_decay,
            fused=not images.is_meta,
            capturable=images.is_cuda,
        )
        # Small gradients vanish in float16, so there the loss is scaled up for the backward pass.
        self.scaler = torch.GradScaler("cuda", enabled=precision(device) == torch.float16)
        self.replay = Replay() if images.is_cuda else None

    def epoch(self, number: int, generator: torch.Generator) -> Iterator[Tensor]:
        """Take one pass over the cells in a new order, and yield each step's loss."""
        recipe, device = self.recipe, self.images.device
        batches = torch.randperm(len(self.images), generator=generator).to(device).split(recipe.batch)
        draws = draw(len(self.images), generator, recipe.augment).to(device).split(recipe.batch)
        rates = [recipe.rate * recipe.rate_factor(number, step, self.steps) for step in range(self.steps)]
        rates_on_device = torch.tensor(rates).to(device)
        self.model.train()
        for step in range(self.steps):
            if self.replay:
                yield self.replay(self.step, batches[step], draws[step], rates_on_device[step])
            else:
                yield self.step(batches[step], draws[step], rates[step])
        self.model.eval()

    def step(self, rows: Tensor, draws: Tensor, rate: Tensor | float) -> Tensor:
        """One gradient step on the cells in `rows`, augmented by the random numbers in `draws`."""
        self.optimiser.param_groups[0]["lr"] = rate
        periphery = self.recipe.window.periphery if self.recipe.window else 0.0
        images = self.images.index_select(0, rows).float().div_(255)
        images = augment(images, self.recipe.augment, draws, periphery)
        with mixed_precision(images.device):
            logits = self.model(images)
        loss = cross_entropy(logits.float(), self.labels[rows], self.class_weights, self.recipe.smoothing)
        if self.merged_loss:
            loss = loss + self.recipe.merged_loss * self.merged_loss(logits.float(), self.labels[rows])
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return loss.detach()


def load_images(file: Path, device: str, cells: np.ndarray | slice = slice(None)) -> Tensor:
    """Cells × RGB × size × size, in bytes."""
    images = torch.from_numpy(np.load(file, mmap_mode="c")[cells])
    return images.to(device).permute(0, 3, 1, 2).contiguous()


def mixed_precision(device: torch.device) -> torch.autocast:
    """A block that computes in 16 bits, where the device is faster at them."""
    dtype = precision(device)
    if dtype == torch.float32:
        return torch.autocast("cpu", enabled=False)
    return torch.autocast(device.type, dtype)


@torch.no_grad()
def apply(function: Callable[[Tensor], Tensor], images: Tensor, batch: int) -> np.ndarray:
    """`function` of every image, a batch at a time. A GPU takes four batches at once."""
    at_once = 4 * batch if images.is_cuda else batch
    with mixed_precision(images.device):
        outputs = [function(part / 255) for part in images.split(at_once)]
    return torch.cat(outputs).float().cpu().numpy()


def _logits_table(history: History, epochs: range, cells: np.ndarray, classes: int) -> pd.DataFrame:
    """A row for each scored epoch and held-out cell. Once a run has diverged, its logits are NaN."""
    logits = np.full((len(epochs), len(cells), classes), np.nan, np.float16)
    for number, of_epoch in enumerate(history.logits):
        logits[number] = of_epoch.numpy()
    columns = {
        "epoch": np.repeat(np.array(epochs, np.int16), len(cells)),
        "cell": np.tile(cells.astype(np.int32), len(epochs)),
    }
    for label in range(classes):
        columns[f"logit_{label}"] = logits[..., label].ravel()
    return pd.DataFrame(columns)
