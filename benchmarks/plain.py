"""The baseline: the same work as a competent researcher would write it, with nothing of our engine."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import timm
import torch
from PIL import Image
from pytorch_grad_cam import GradCAM
from safetensors.torch import load_file
from sklearn.preprocessing import StandardScaler
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import InterpolationMode, v2

from cervix_utils.deploy.operating_point import Calibration
from cervix_utils.engine.devices import default_device
from cervix_utils.experiments.selection import Search
from cervix_utils.experiments.svm import SVM, hinge_loss
from cervix_utils.files import read_json
from cervix_utils.training.catalogue import pretrained_file
from cervix_utils.training.ensembles import merge_classes
from cervix_utils.training.families import shorten
from cervix_utils.training.loop import mixed_precision
from cervix_utils.training.models import Classifier, build
from cervix_utils.training.recipes import Recipe
from cervix_utils.training.runs import Run

DEVICE = torch.device(default_device())
TRANSFORMS = {
    "flip": v2.RandomHorizontalFlip(),
    "vertical flip": v2.RandomVerticalFlip(),
    "colour": v2.ColorJitter(0.1, 0.1, 0.05, 0.02),
    "affine": v2.RandomAffine(15, (0.05, 0.05), (0.95, 1.05), interpolation=InterpolationMode.BILINEAR),
}


class Images(Dataset):
    """Decoded cells in memory, transformed one by one."""

    def __init__(self, run: Run, rows: np.ndarray, augment: tuple[str, ...] = ()) -> None:
        self.images = [Image.fromarray(run.cells.image(row)) for row in rows]
        self.labels = run.cells.labels(run.classes)[rows]
        steps = [v2.Resize((run.recipe.size, run.recipe.size)), *(TRANSFORMS[name] for name in augment)]
        steps += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
        self.transform = v2.Compose([*steps, v2.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(self.images[index]), self.labels[index]


def create(run: Run) -> Any:
    """From the checkpoint on disk, so that no time goes to asking the hub."""
    overlay = {"file": str(pretrained_file(run.recipe.model)), "custom_load": False}
    options = {"num_classes": run.classes, "img_size": run.recipe.size, "pretrained_cfg_overlay": overlay}
    return timm.create_model(run.recipe.model, pretrained=True, **options).to(DEVICE)


def fit(model: Any, recipe: Recipe, epochs: Iterable[Any], labels: np.ndarray) -> Iterator[None]:
    """Train on each epoch's batches, and pause after it."""
    device = next(model.parameters()).device
    weights = recipe.loss_weights(labels)
    weights = None if weights is None else torch.tensor(weights, dtype=torch.float32, device=device)
    criterion = torch.nn.CrossEntropyLoss(weights, label_smoothing=recipe.smoothing)
    optimiser = torch.optim.AdamW(model.parameters(), recipe.rate, weight_decay=recipe.weight_decay)
    for epoch, batches in enumerate(epochs):
        model.train()
        for step, (images, targets) in enumerate(batches):
            optimiser.param_groups[0]["lr"] = recipe.rate * recipe.rate_factor(epoch, step, len(batches))
            optimiser.zero_grad()
            with mixed_precision(device):
                logits = model(images.to(device, non_blocking=True))
            criterion(logits.float(), targets.to(device)).backward()
            optimiser.step()
        model.eval()
        yield


def train(run: Run, workers: int) -> np.ndarray:
    """The held-out logits after each epoch."""
    return np.stack(list(scored_epochs(run, workers)))


def scored_epochs(run: Run, workers: int) -> Iterator[torch.Tensor]:
    """Train, and yield the held-out logits as each epoch ends."""
    torch.manual_seed(100 * run.seed + run.fold)
    recipe, model = run.recipe, create(run)
    options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": DEVICE.type == "cuda"}
    cells = Images(run, run.parts.train, recipe.augment)
    loader = DataLoader(cells, recipe.batch, shuffle=True, drop_last=True, **options)
    held_out = DataLoader(Images(run, run.parts.test), recipe.batch, **options)
    for _ in fit(model, recipe, [loader] * recipe.epochs, cells.labels):
        with torch.no_grad(), mixed_precision(DEVICE):
            logits = torch.cat([model(images.to(DEVICE)) for images, _ in held_out])
        yield logits.float().cpu()


def search(job: Search, features: Path) -> np.ndarray:
    """pyswarms, with a new SVC for each particle."""
    run, (train, _, validation) = job.run, job.run.parts
    raw, y = load_file(features)["features"].double().numpy(), run.cells.labels(run.classes)
    X = StandardScaler().fit(raw[train]).transform(raw)

    def cost(mask: np.ndarray) -> float:
        svm = SVM().estimator().fit(X[train][:, mask], y[train])
        hinge = hinge_loss(svm.decision_function(X[validation][:, mask]), y[validation], run.classes)
        return hinge + job.swarm.size_cost * mask.mean()

    with patch("logging.config.dictConfig"):  # or pyswarms writes report.log and turns every logger on
        from pyswarms.discrete import BinaryPSO

        options = {"c1": 1, "c2": 1, "w": 1, "k": job.swarm.particles, "p": 1}
        swarm = BinaryPSO(job.swarm.particles, X.shape[1], options, velocity_clamp=(-4, 4))
        _, best = swarm.optimize(
            lambda masks: np.array([cost(mask) for mask in masks.astype(bool)]),
            job.swarm.generations,
            verbose=False,
        )
    return best


def classify(folder: Path, files: list[Path]) -> np.ndarray:
    """A saved model's probabilities, one image at a time, with the image's views as one batch."""
    settings, state = read_json(folder / "model.json"), load_file(folder / "weights.safetensors")
    members = []
    for name, values in settings["members"].items():
        recipe = Recipe.from_json(values)
        member = Classifier(recipe, len(settings["outputs"]))
        member.network = build(recipe.model, len(settings["outputs"]), recipe.size, None)  # timm's own
        if recipe.blocks:
            shorten(member.network, recipe.model, recipe.blocks)
        member.load_state_dict({key: state[f"{name}/{key}"] for key in member.state_dict()})
        members.append(member.to(DEVICE).eval())
    calibration, scale = Calibration.from_json(settings["calibration"]), settings["pixel_size"]["micrometres"]
    rows = []
    for file in files:
        pixels = np.asarray(Image.open(file).convert("RGB"))
        logits = []
        for member in members:
            picture = torch.tensor(member.recipe.view(pixels, scale)).permute(2, 0, 1)
            with torch.no_grad():
                logits.append(member(picture[None].to(DEVICE) / 255))
        mean_logits = torch.stack(logits).mean(dim=0).cpu().numpy()
        rows.append(calibration.probabilities(merge_classes(mean_logits, settings["outputs"])))
    return np.concatenate(rows)


def maps(model: Any, images: Iterable[torch.Tensor]) -> np.ndarray:
    """grad-cam, one normalised image at a time."""
    side, _ = model.patch_embed.grid_size

    def grid(tokens: torch.Tensor) -> torch.Tensor:
        return tokens[:, 1:].reshape(len(tokens), side, side, -1).permute(0, 3, 1, 2)

    with GradCAM(model, [model.blocks[-1].norm1], grid) as cam:
        return np.concatenate([cam(image[None], None) for image in images])


def explain(run: Run, weights: Path) -> np.ndarray:
    model = create(run)
    state = {name.removeprefix("network."): value for name, value in load_file(weights).items()}
    model.load_state_dict({name: state[name] for name in model.state_dict()})
    return maps(model, (image for image, _ in Images(run, run.parts.test)))
