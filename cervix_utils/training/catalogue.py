"""The studies' models and their pretrained weights. Any other fully tagged timm name works too."""

import errno
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cervix_utils.data.download import TIMEOUT_S, fetch
from cervix_utils.errors import CervixError, Unavailable
from cervix_utils.files import cache_folder, sha256_of
from cervix_utils.training.own_network import OwnNetwork

VIT_TINY = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
VIT_BASE = "vit_base_patch16_224.augreg2_in21k_ft_in1k"
RESNET18 = "resnet18.tv_in1k"
RESNET50 = "resnet50.tv_in1k"
EFFICIENTNET = "efficientnet_b0.ra_in1k"
DENSENET = "densenet121.tv_in1k"
VGG16 = "vgg16.tv_in1k"
ALEXNET = "alexnet"  # torchvision's: timm has none
TOY_VIT, TOY_CNN = "toy_vit", "toy_cnn"  # tiny and untrained, for tests

DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)


class Architecture(NamedTuple):
    """What the studies need to know of a network, without building it."""

    title: str  # in tables and figures
    work: float  # rough training time for one image, with ViT-Tiny as 1
    size_step: int = 1  # it must divide the side of an image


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
    """Look a model up in the catalogue.

    Parameters
    ----------
    model : str
        A name from the catalogue, or any fully tagged name of timm.

    Returns
    -------
    Architecture
        For a model outside the catalogue, its name is its title.

    Examples
    --------
    >>> architecture("resnet18.tv_in1k").title
    'ResNet18'
    """
    if model in ARCHITECTURES:
        return ARCHITECTURES[model]
    if isinstance(model, OwnNetwork):
        return Architecture(title=model.function_name, work=1)
    if not re.fullmatch(r"\w+\.[\w-]+", model):  # also keeps out "hf-hub:" names, which timm would fetch
        raise CervixError(
            f"Name the model {model!r} with its full timm tag, such as {RESNET18!r}: "
            "without one, its weights can change between releases of timm."
        )
    return Architecture(title=model, work=1)


@cache
def pretrained_file(model: str) -> Path | None:
    """Get a model's checkpoint, which is downloaded once.

    Parameters
    ----------
    model : str
        A name from the catalogue, or any fully tagged name of timm.

    Returns
    -------
    Path or None
        The file. Only the toys and a user's own networks have none: nothing falls back to random weights.

    Raises
    ------
    Unavailable
        If it is not on this machine and cannot be downloaded.
    """
    if model in (TOY_VIT, TOY_CNN) or isinstance(model, OwnNetwork):
        return None
    if model == ALEXNET:
        return _alexnet_file()
    return _timm_file(model)


def _timm_file(model: str) -> Path:
    import huggingface_hub as hub

    repository, file = f"timm/{model}", "model.safetensors"
    cached = hub.try_to_load_from_cache(repository, file)
    if isinstance(cached, str):
        return Path(cached)
    try:
        url = hub.hf_hub_url(repository, file)
        hub.get_hf_file_metadata(url, timeout=TIMEOUT_S)  # gives up sooner than the download would
        return Path(hub.hf_hub_download(repository, file))
    except Exception as error:  # the hub's HTTP library, and so its errors, differ between releases
        raise Unavailable(f"The weights of {model} could not be downloaded: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    """Why a download from the hub failed, and what to do, in plain words."""
    from huggingface_hub import constants, errors

    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set, and they are not on this machine"
    if isinstance(error, errors.GatedRepoError):
        return "huggingface.co gives them only to those who have logged in and accepted their licence"
    not_found = isinstance(error, errors.RepositoryNotFoundError | errors.EntryNotFoundError)
    if not_found and not isinstance(error, errors.LocalEntryNotFoundError):  # that one is a lost connection
        return "huggingface.co has none under that name, so check it against timm's list"
    if isinstance(error, OSError) and error.errno in DISK_ERRORS:
        return f"{constants.HF_HUB_CACHE} is full or cannot be written"
    return "huggingface.co could not be reached, so check the connection and try again"


def _alexnet_file() -> Path:
    from torchvision.models import AlexNet_Weights

    url = AlexNet_Weights.IMAGENET1K_V1.url
    start_of_sha256 = Path(url).stem.rsplit("-", 1)[1]  # torchvision's file names end with it

    def check(file: Path) -> None:
        if not sha256_of(file).startswith(start_of_sha256):
            raise ValueError("its checksum is wrong")

    return fetch(url, cache_folder() / "weights", None, check)
