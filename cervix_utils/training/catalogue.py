"""The studies' models and their pretrained weights. Any other fully tagged timm name works too."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cervix_utils.data.download import TIMEOUT_S, fetch
from cervix_utils.errors import CervixError, Unavailable
from cervix_utils.files import cache_folder

VIT_TINY = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
VIT_BASE = "vit_base_patch16_224.augreg2_in21k_ft_in1k"
RESNET18 = "resnet18.tv_in1k"
RESNET50 = "resnet50.tv_in1k"
EFFICIENTNET = "efficientnet_b0.ra_in1k"
DENSENET = "densenet121.tv_in1k"
VGG16 = "vgg16.tv_in1k"
ALEXNET = "alexnet"  # torchvision's: timm has none
TOY_VIT, TOY_CNN = "toy_vit", "toy_cnn"  # tiny and untrained, for tests


class Architecture(NamedTuple):
    title: str
    work: float  # rough training time for one image, with ViT-Tiny as 1
    size_step: int = 1


ARCHITECTURES = {
    VIT_TINY: Architecture("ViT-Tiny", 1, 16),
    VIT_BASE: Architecture("ViT-B/16", 14, 16),
    RESNET18: Architecture("ResNet18", 1.7),
    RESNET50: Architecture("ResNet50", 4.4),
    EFFICIENTNET: Architecture("EfficientNet-B0", 1.2),
    DENSENET: Architecture("DenseNet121", 3),
    VGG16: Architecture("VGG16", 18),
    ALEXNET: Architecture("AlexNet", 1.5),
    TOY_VIT: Architecture("toy ViT", 0.05, 4),
    TOY_CNN: Architecture("toy CNN", 0.05),
}


def architecture(model: str) -> Architecture:
    if model not in ARCHITECTURES and not re.fullmatch(r"\w+\.[\w-]+", model):  # timm fetches "hub:" names
        raise CervixError(
            f"Name the model {model!r} with its full timm tag, such as {RESNET18!r}: "
            "without one, its weights can change between releases of timm."
        )
    return ARCHITECTURES.get(model, Architecture(model, 1))


@cache
def pretrained_file(model: str) -> Path | None:
    """The checkpoint, downloaded once. Only the toys have none; nothing falls back to random weights."""
    if model in (TOY_VIT, TOY_CNN):
        return None
    if model == ALEXNET:
        return _alexnet_file()
    import huggingface_hub as hub

    address = f"timm/{model}", "model.safetensors"
    if isinstance(cached := hub.try_to_load_from_cache(*address), str):
        return Path(cached)
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(*address), timeout=TIMEOUT_S)  # gives up sooner than below
        return Path(hub.hf_hub_download(*address))
    except Exception as error:  # the hub's HTTP library, and so its errors, differ between releases
        raise Unavailable(f"The weights of {model} could not be had from huggingface.co: {error}") from error


def _alexnet_file() -> Path:
    import pooch
    from torchvision.models import AlexNet_Weights

    url = AlexNet_Weights.IMAGENET1K_V1.url

    def check(file: Path) -> None:  # torchvision's names end with the start of the file's SHA-256
        if not pooch.file_hash(file).startswith(Path(url).stem.rsplit("-", 1)[1]):
            raise ValueError("its checksum is wrong")

    return fetch(url, cache_folder() / "weights", None, check)
