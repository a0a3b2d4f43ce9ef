"""What differs between families of networks: how one is created, which sizes it takes, and its head.

The *head* here is a network's last linear layer, and its *features* are what enters that layer. A distilled
network has two such layers and averages their logits; its features are both inputs, side by side.
"""

import difflib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from cervix_utils.errors import CervixError, name_some
from cervix_utils.training.catalogue import ALEXNET, ARCHITECTURES, TOY_CNN, TOY_VIT
from cervix_utils.training.own_network import OwnNetwork

IMAGENET_SIZE = 224


def create(name: str, classes: int, size: int, pretrained: Path | None, drop_path: float) -> Any:
    """Ask its library for a network. The parameters are those of `models.build`."""
    if name == TOY_VIT:
        return VisionTransformer(size, size // 4, num_classes=classes, embed_dim=32, depth=2, num_heads=2)
    if name == TOY_CNN:
        return timm.create_model("test_resnet", num_classes=classes)
    if name == ALEXNET:
        return _alexnet(classes, pretrained)
    return _from_timm(name, classes, size, pretrained, drop_path)


def _alexnet(classes: int, pretrained: Path | None) -> nn.Module:
    network = torchvision.models.alexnet()
    if pretrained:
        network.load_state_dict(torch.load(pretrained, weights_only=True))
    network.classifier[-1] = nn.Linear(network.classifier[-1].in_features, classes)
    return network


def _from_timm(name: str, classes: int, size: int, pretrained: Path | None, drop_path: float) -> nn.Module:
    options: dict[str, Any] = {"pretrained": bool(pretrained), "num_classes": classes}
    if pretrained:
        options["pretrained_cfg_overlay"] = {"file": str(pretrained), "custom_load": False}
    if _checkpoint(name).fixed_input_size or name.startswith("vit_"):
        options["img_size"] = size  # timm then resizes the position embeddings or the attention windows

    network: Any
    try:
        network = timm.create_model(name, drop_path_rate=drop_path or None, **options)
    except TypeError as error:  # timm has no other way to ask whether a family has stochastic depth
        if "drop_path_rate" not in str(error):
            raise
        network = timm.create_model(name, **options)

    if isinstance(network, timm.models.EfficientNet):
        # timm scales this head by 1/√classes. With two, its logits start too large for a low rate to undo.
        network.get_classifier().reset_parameters()  # type: ignore[operator]
    return network


def shorten(network: nn.Module, name: str, blocks: int) -> None:
    """Keep a ViT's first blocks only, in place."""
    if not isinstance(network, VisionTransformer) or blocks > len(network.blocks):
        raise CervixError(f"{name} is not a ViT with {blocks} blocks or more. Set the recipe's blocks to 0.")
    network.blocks = network.blocks[:blocks]


def full_name(model: str) -> str:
    """A model's name with its tag. Without one, it gets the tag that this release of timm gives it."""
    name = model.strip().removeprefix("timm/")  # as huggingface.co shows it
    untagged, dot, tag = name.partition(".")
    untagged = untagged.lower()
    if untagged + dot + tag in ARCHITECTURES:
        return untagged + dot + tag
    known = [each for each in timm.list_pretrained() if each.partition(".")[0] == untagged]
    if not known:
        similar = difflib.get_close_matches(untagged, timm.list_models())
        hint = f"Its nearest names are {name_some(similar)}. " if similar else ""
        raise CervixError(
            f"timm {timm.__version__} has no pretrained model {model!r}. {hint}"
            "`timm.list_pretrained()` lists those it has."
        )
    name = f"{untagged}.{tag or _checkpoint(untagged).tag}"
    if name not in known:
        raise CervixError(f"timm {timm.__version__} has no weights {name!r}. Choose from {name_some(known)}.")
    return name


def own_size(name: str) -> int:
    """The side of the images that a network was pretrained on."""
    if name in (ALEXNET, TOY_VIT, TOY_CNN):
        return IMAGENET_SIZE
    return _checkpoint(name).input_size[-1]


def patch_size(network: nn.Module) -> int:
    """The side of the patches into which a network cuts an image, or 1 if it cuts none."""
    patches = getattr(getattr(network, "patch_embed", None), "patch_size", 1)
    return patches if isinstance(patches, int) else patches[0]


def _checkpoint(name: str) -> Any:
    """timm's description of a model's checkpoint."""
    try:
        return timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise CervixError(
            f"timm {timm.__version__} has no model {name!r}. `timm.list_pretrained()` lists those it has."
        ) from error


@contextmanager
def explaining_size(name: str, size: int) -> Iterator[None]:
    """Turn a network's failure at another size than its own into an error that says so."""
    usual_size = own_size(name)
    try:
        yield
    except (RuntimeError, AssertionError, ValueError, IndexError, ZeroDivisionError) as error:
        if size == usual_size:
            raise
        raise CervixError(
            f"{name} cannot take images of {size} px. Use its own size, {usual_size} px, or another model."
        ) from error


def try_out(network: nn.Module, name: str, size: int) -> None:
    """Pass one image through a new network, so that a misfit shows before any training."""
    if next(network.parameters()).is_meta:  # it has shapes, but no values
        return
    if not has_linear_head(network, size):
        raise CervixError(f"{name} does not end in a linear head on pooled features. Choose another model.")


@torch.no_grad()
def create_own(name: OwnNetwork, classes: int, size: int) -> nn.Module:
    """Call a user's function, and check that its network turns images of this size into logits."""
    network = name.build(classes)
    if not isinstance(network, nn.Module):
        raise CervixError(f"{name.function_name} returned a {type(network).__name__}, not a torch.nn.Module.")
    try:
        logits = network.eval()(torch.ones(2, 3, size, size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise CervixError(
            f"{name.function_name}'s network fails on RGB images of {size} px: {error}"
        ) from error
    if not isinstance(logits, Tensor) or logits.shape != (2, classes):
        found = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise CervixError(
            f"For 2 images, {name.function_name}'s network must give logits of shape (2, {classes}), "
            f"and it gives {found}."
        )
    return network.train()


@torch.no_grad()
def has_linear_head(network: nn.Module, size: int) -> bool:
    """Whether a new network's logits are what its head makes of its features."""
    network.eval()
    with _recording_head(network) as inputs:
        logits = network(torch.ones(1, 3, size, size))
    network.train()

    widths = [layer.weight.shape[1] for layer in _head_layers(network)]
    if not widths or widths != [tensor.shape[1] for tensor in inputs]:
        return False
    from_features = apply_head(network, torch.cat(inputs, dim=1))
    if from_features.shape != logits.shape:
        return False
    return torch.allclose(from_features, logits, rtol=1e-3, atol=1e-4, equal_nan=True)


def head_input(network: nn.Module, images: Tensor) -> Tensor:
    """Run a network on normalised images, and return what enters its head: batch × features."""
    with _recording_head(network) as inputs:
        network(images)
    return torch.cat(inputs, dim=1)


def apply_head(network: nn.Module, features: Tensor) -> Tensor:
    """Finish what `head_input` began, and return the logits: batch × classes."""
    layers = _head_layers(network)
    parts = features.split([layer.weight.shape[1] for layer in layers], dim=1)
    logits = []
    for layer, part in zip(layers, parts, strict=True):
        if isinstance(layer, nn.Conv2d):  # a linear layer, written as a convolution of one pixel
            part = part[:, :, None, None]
        logits.append(layer(part).flatten(1))
    return torch.stack(logits).mean(dim=0)


def _head_layers(network: Any) -> Sequence[nn.Linear | nn.Conv2d]:
    """The layers that give logits. What a library calls the classifier may hold hidden layers too."""
    if not hasattr(network, "get_classifier"):  # it is not timm's
        return [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1:]
    classifier = network.get_classifier()
    if isinstance(classifier, tuple):
        classifier = nn.ModuleList(classifier)
    layers = [layer for layer in classifier.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    return [layer for layer in layers if len(layer.weight) == network.num_classes]


@contextmanager
def _recording_head(network: nn.Module) -> Iterator[list[Tensor]]:
    """Yield a list, to which a forward pass adds the input of each layer of the head."""
    inputs: list[Tensor] = []

    def record(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs.append(arguments[0].flatten(1))

    with ExitStack() as hooks:
        for layer in _head_layers(network):
            hooks.enter_context(layer.register_forward_pre_hook(record))
        yield inputs
