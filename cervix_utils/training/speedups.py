"""Cheaper ways to a network's own logits and gradients. Nothing else depends on how they work.

Each speed-up is a subclass with another `forward`, so a layer keeps its parameters and their names. One is
applied only where it is exact, up to rounding. CERVIX_SPEEDUPS=off switches them all off.
"""

import os
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import GluMlp, Mlp, SwiGLU
from timm.models.vgg import VGG
from timm.models.vision_transformer import Attention, Block, VisionTransformer
from torch import Tensor, nn

from cervix_utils.engine.devices import cpu_info
from cervix_utils.errors import CervixError


def enabled() -> bool:
    """Whether speed-ups apply: yes, unless CERVIX_SPEEDUPS is off or the machine has an Apple GPU.

    There, the channels-last layout makes batch normalisation crash or give wrong gradients.
    """
    wanted = os.environ.get("CERVIX_SPEEDUPS") or "on"
    if wanted not in ("on", "off"):
        raise CervixError(f"CERVIX_SPEEDUPS is on or off, not {wanted!r}.")
    return wanted == "on" and not torch.backends.mps.is_available()


def speed_up(network: Any) -> Any:
    """Give a network's layers their faster forms, in place.

    Parameters
    ----------
    network : torch.nn.Module
        Any network. Layers that have no exact faster form stay as they are.

    Returns
    -------
    torch.nn.Module
        The same network.
    """
    if not enabled():
        return network
    if isinstance(network, VisionTransformer):
        if _needs_only_the_class_token(network):
            network.blocks[-1].__class__ = ClassTokenBlock
        _replace(network.patch_embed.proj, PatchConv)
        for layer in network.modules():
            if _is_plain_attention(layer):
                layer.__class__ = SuitedAttention
    if isinstance(network, VGG):
        _replace(network.pre_logits.fc1, PatchConv)
        _replace(network.pre_logits.fc2, PatchConv)
    for layer in network.modules():
        _replace(layer, Linear)
        if isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels:
            _replace(layer, DepthwiseConv)
    if any(_breaks_in_channels_last(layer) for layer in network.modules()):
        return network
    return network.to(memory_format=torch.channels_last)


def remove_speedups(network: nn.Module) -> None:
    """Give a network, or a part of one, its library's own layers again, in place."""
    for layer in network.modules():
        if type(layer) in (Linear, PatchConv, DepthwiseConv, SuitedAttention, ClassTokenBlock):
            layer.__class__ = type(layer).__bases__[0]


def _replace(layer: Any, faster: type) -> None:
    """Only the very class that `faster` extends is replaced: a subclass may compute something else."""
    if type(layer) is faster.__bases__[0]:
        layer.__class__ = faster


def _breaks_in_channels_last(layer: nn.Module) -> bool:
    """oneDNN's gradient of a strided 1 × 1 convolution on few channels, as in RepVGG, corrupts memory."""
    if not isinstance(layer, nn.Conv2d):
        return False
    few_channels = layer.in_channels // layer.groups < 16
    return few_channels and layer.kernel_size == (1, 1) and layer.stride != (1, 1)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `torch.nn.functional.linear`, through oneDNN where that is faster.

    In float32 PyTorch calls Intel's MKL, which leaves an AMD CPU with AVX-512 up to half idle. oneDNN does
    not. Without AVX-512, MKL is the faster of the two.
    """
    in_float32 = input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if input.is_cpu and in_float32 and _onednn_helps() and enabled():
        rows = input.reshape(-1, input.shape[-1])
        return _OneDnnLinear.apply(rows, weight, bias).reshape(*input.shape[:-1], len(weight))
    return F.linear(input, weight, bias)


@cache
def _onednn_helps() -> bool:
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and "AuthenticAMD" in cpu_info() and _onednn_works()


def _onednn_works() -> bool:
    """The operator is private to torch, so it must first get a small product right."""
    matrix = torch.arange(6.0, device="cpu").view(2, 3)
    bias = torch.ones(2, device="cpu")
    try:
        return torch.equal(_onednn_product(matrix, matrix, bias), F.linear(matrix, matrix, bias))
    except (AttributeError, RuntimeError, TypeError):
        return False


def _onednn_product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not weight.T.is_contiguous():  # oneDNN is fast for dense matrices only
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return _onednn_product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        for_rows, for_weight, for_bias = context.needs_input_grad
        return (
            _onednn_product(gradient, weight.T) if for_rows else None,
            _onednn_product(gradient.T, rows.T) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )


class Linear(nn.Linear):
    """A linear layer that computes with `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class PatchConv(nn.Conv2d):
    """A convolution whose windows do not overlap, as the one matrix product that it is."""

    def forward(self, input: Tensor) -> Tensor:
        no_overlap = self.kernel_size in (self.stride, input.shape[2:])  # side by side, or only one window
        ordinary = self.padding == (0, 0) and self.dilation == (1, 1) and self.groups == 1
        if not (no_overlap and ordinary):
            return super().forward(input)
        height, width = self.kernel_size
        patches = input.unfold(2, height, height).unfold(3, width, width)
        patches = patches.permute(0, 2, 3, 4, 5, 1)  # batch × rows × columns × height × width × channels
        weight = self.weight.permute(0, 2, 3, 1).flatten(1)
        outputs = linear(patches.reshape(-1, weight.shape[1]), weight, self.bias)
        return outputs.unflatten(0, patches.shape[:3]).permute(0, 3, 1, 2)


class DepthwiseConv(nn.Conv2d):
    """On a CPU it stays in float32, where its backward pass is several times faster than in bfloat16."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


class SuitedAttention(Attention):
    """Plain matrix products on a CPU in bfloat16, where the fused kernel is the slower of the two."""

    def forward(self, x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False) -> Tensor:
        if attn_mask is not None or is_causal:
            return super().forward(x, attn_mask, is_causal)
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        by_head = self.qkv(x).unflatten(-1, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        queries, keys, values = by_head.contiguous()  # one copy here spares one before each product
        scores = self.q_norm(queries) @ self.k_norm(keys).mT
        shares = (scores * self.scale).softmax(dim=-1)
        mixed = shares @ values
        return self.proj(mixed.transpose(1, 2).flatten(2))


class ClassTokenBlock(Block):
    """A ViT's last block, computed for the class token alone, as the head reads nothing else.

    Logits and gradients are those of the full block. `norm1` still sees every token, which Grad-CAM needs.
    """

    def forward(self, x: Tensor, *_: Any, **__: Any) -> Tensor:
        attended = self._attend(self.norm1(x))
        class_token = x[:, :1] + self.drop_path1(self.ls1(attended))
        return class_token + self.drop_path2(self.ls2(self.mlp(self.norm2(class_token))))

    def _attend(self, tokens: Tensor) -> Tensor:
        """Attention with one query, the class token's, over the keys and values of all tokens."""
        attention: Any = self.attn
        weight, bias = attention.qkv.weight, attention.qkv.bias
        width = len(weight) // 3  # the rows for queries come first, then those for keys and values
        query_bias, pair_bias = (None, None) if bias is None else (bias[:width], bias[width:])
        query = linear(tokens[:, :1], weight[:width], query_bias)
        keys, values = linear(tokens, weight[width:], pair_bias).chunk(2, dim=-1)

        def by_head(part: Tensor) -> Tensor:  # batch × heads × tokens × channels
            return part.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)

        query = attention.q_norm(by_head(query)) * attention.scale
        keys = attention.k_norm(by_head(keys))
        shares = (query @ keys.mT).softmax(dim=-1)
        mixed = shares @ by_head(values)
        return attention.proj(mixed.transpose(1, 2).flatten(2))


def _needs_only_the_class_token(network: Any) -> bool:
    """Whether `ClassTokenBlock` is exact for this ViT. Any part that it does not know rules it out."""
    block = network.blocks[-1]
    if type(network) is not VisionTransformer or network.global_pool != "token":
        return False  # the head reads other tokens too, as a distilled one does
    if type(block) is not Block or not _is_plain_attention(block.attn):
        return False
    if type(block.mlp) not in (Mlp, GluMlp, SwiGLU):
        return False  # it might mix the tokens
    return not _has_dropout(block)  # fewer tokens would take other random draws


def _has_dropout(part: nn.Module) -> bool:
    return any(isinstance(layer, nn.Dropout) and layer.p > 0 for layer in part.modules())


def _is_plain_attention(layer: nn.Module) -> bool:
    """Whether this is timm's attention, with none of the extras that our forms of it leave out."""
    if type(layer) is not Attention or _has_dropout(layer):
        return False
    known = ("qkv", "q_norm", "k_norm", "proj")
    others = [part for name, part in layer.named_children() if name not in known]
    return all(isinstance(part, nn.Identity | nn.Dropout) for part in others)  # no inner norm, and no gate
