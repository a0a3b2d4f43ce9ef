"""Build a network from its name and a checkpoint file."""

from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
import torchvision
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.vgg import VGG
from timm.models.vision_transformer import Attention, Block, VisionTransformer
from torch import Tensor, nn
from torchvision.transforms.functional import rgb_to_grayscale

from cervix_utils.training.catalogue import ALEXNET, TOY_CNN, TOY_VIT
from cervix_utils.training.runs import Recipe


def build(name: str, classes: int, size: int, pretrained: Path | None) -> Any:
    """The network with a new head. Without `pretrained`, all its weights are random."""
    model: Any
    if name == ALEXNET:
        model = torchvision.models.alexnet()
        if pretrained:
            model.load_state_dict(torch.load(pretrained, weights_only=True))
        model.classifier[-1] = nn.Linear(model.classifier[-1].in_features, classes)
    elif name == TOY_VIT:
        model = VisionTransformer(size, size // 4, num_classes=classes, embed_dim=32, depth=2, num_heads=2)
    elif name == TOY_CNN:
        model = timm.create_model("test_resnet", num_classes=classes)
    else:
        options: dict[str, Any] = {"img_size": size} if name.startswith(("vit_", "deit")) else {}
        if pretrained:
            options["pretrained_cfg_overlay"] = {"file": str(pretrained), "custom_load": False}
        model = timm.create_model(name, pretrained=bool(pretrained), num_classes=classes, **options)
    return model


def speed_up(model: Any) -> Any:
    """Cheaper ways to the same logits and gradients, under the same parameter names."""
    if isinstance(model, VisionTransformer):
        model.patch_embed.proj.__class__ = PatchConv
        for block in model.blocks:
            if type(block.attn) is Attention:
                block.attn.__class__ = SuitedAttention
        if model.global_pool == "token" and type(model.blocks[-1]) is Block:
            model.blocks[-1].__class__ = ClassTokenBlock
    if isinstance(model, VGG):
        model.pre_logits.fc1.__class__ = model.pre_logits.fc2.__class__ = PatchConv
    for layer in model.modules():
        if type(layer) is nn.Conv2d and 1 < layer.groups == layer.in_channels:
            layer.__class__ = DepthwiseConv
    return model.to(memory_format=torch.channels_last)


class PatchConv(nn.Conv2d):
    """A convolution whose windows do not overlap, as the one matrix product that it is."""

    def forward(self, input: Tensor) -> Tensor:
        height, width = self.kernel_size
        patches = input.unfold(2, height, height).unfold(3, width, width).permute(0, 2, 3, 4, 5, 1)
        weight = self.weight.permute(0, 2, 3, 1).flatten(1)
        rows = F.linear(patches.reshape(-1, weight.shape[1]), weight, self.bias)
        return rows.unflatten(0, patches.shape[:3]).permute(0, 3, 1, 2)


class DepthwiseConv(nn.Conv2d):
    """On a CPU it stays in float32, where its backward pass is several times faster than in bfloat16."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


class SuitedAttention(Attention):
    """Plain matrix products on a CPU in bfloat16, where the fused kernel is the slower of the two."""

    fused_attn = property(lambda _: not torch.is_autocast_enabled("cpu"))  # type: ignore[assignment, misc]


class ClassTokenBlock(Block):
    """A ViT's last block, computed for the class token alone, as the head reads nothing else.

    Logits and gradients are those of the full block. `norm1` still sees every token, which Grad-CAM needs.
    """

    def forward(self, x: Tensor, *_: Any, **__: Any) -> Tensor:
        attention: Any = self.attn
        tokens, width = self.norm1(x), x.shape[-1]
        weight, bias = attention.qkv.weight, attention.qkv.bias
        query = F.linear(tokens[:, :1], weight[:width], None if bias is None else bias[:width])
        pairs = F.linear(tokens, weight[width:], None if bias is None else bias[width:])
        q, k, v = (
            part.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
            for part in (query, *pairs.chunk(2, dim=-1))
        )
        mixed = (attention.q_norm(q) * attention.scale @ attention.k_norm(k).mT).softmax(dim=-1) @ v
        x = x[:, :1] + self.drop_path1(self.ls1(attention.proj(mixed.transpose(1, 2).flatten(2))))
        return x + self.drop_path2(self.ls2(self.mlp(self.norm2(x))))


class Classifier(nn.Module):
    """A network behind its recipe's normalisation. It takes RGB values between 0 and 1."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, recipe: Recipe, classes: int, pretrained: Path | None = None) -> None:
        super().__init__()
        self.network = speed_up(build(recipe.model, classes, recipe.size, pretrained))
        self.grey = recipe.grey
        own = {} if recipe.imagenet_statistics else getattr(self.network, "pretrained_cfg", {})
        self.register_buffer("mean", torch.tensor(own.get("mean", IMAGENET_DEFAULT_MEAN)).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(own.get("std", IMAGENET_DEFAULT_STD)).view(3, 1, 1))

    def normalise(self, images: Tensor) -> Tensor:
        if self.grey:
            images = rgb_to_grayscale(images, num_output_channels=3)
        return (images - self.mean).div_(self.deviation)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.normalise(images))

    def features(self, images: Tensor) -> Tensor:
        """What enters the head."""
        network = self.network
        return network.forward_head(network.forward_features(self.normalise(images)), pre_logits=True)


def restore(recipe: Recipe, classes: int, weights: Path, device: str) -> Classifier:
    """A fine-tuned model from the weights that its run kept."""
    from safetensors.torch import load_file

    with torch.device("meta"):
        model = Classifier(recipe, classes)
    model.load_state_dict(load_file(weights, device=device), assign=True)
    return model.eval()
