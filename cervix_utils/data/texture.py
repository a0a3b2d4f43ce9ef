"""An image's texture, in a form that turning, mirroring, resizing and brightening leave comparable.

A texture has two layers. Its *edges* are the image's fine detail, in which the outlines weigh most. Its
*grain* is that detail away from the outlines, at even contrast. Two cells may have the same outlines, but
only copies have the same grain. Both are sampled on rings, so that turning the image only shifts each ring.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from scipy import fft

SIDE = 48  # pixels of the square to which an image is resized
MIN_SIDE = 16  # a smaller image has too few pixels to be told from others by its texture
RINGS, ANGLES = 16, 80
HARMONICS = 16  # of each ring, in a signature
TRIED_ANGLES = 4 * ANGLES
FINE_BLUR, COARSE_BLUR = 0.6, 1.1  # the detail is their difference; in pixels of SIDE
CONTRAST_BLUR = 1.5
FLAT = 0.05  # grey levels of detail that count as none
QUIET_SHARE = 0.2  # of the disc, whose contrast is taken to be that of grain alone
OUTLINE_CONTRAST = 4  # times that
MIN_VARIANCE = 0.1  # a layer with less is mostly flat, and cannot reach a high correlation
LEVELS = 30  # to one standard deviation, as a texture is kept in bytes
PADDING_NOISE = 16  # grey levels by which JPEG may disturb a plain border
EDGES, GRAIN = 0, 1

RADII = np.linspace(0.12, 0.88, RINGS, dtype=np.float32)[:, None]  # as shares of half the side
DIRECTIONS = np.linspace(0, 2 * np.pi, ANGLES, endpoint=False, dtype=np.float32)
RING_X = (SIDE - 1) / 2 + SIDE / 2 * RADII * np.cos(DIRECTIONS)
RING_Y = (SIDE - 1) / 2 + SIDE / 2 * RADII * np.sin(DIRECTIONS)
IN_DISC = np.hypot(*(np.indices((SIDE, SIDE)) - (SIDE - 1) / 2)) < SIDE / 2 * RADII.max()


class Texture(NamedTuple):
    """The edges and grain of one view of an image."""

    layers: np.ndarray  # 2 × RINGS × ANGLES bytes
    frame: tuple[int, int] | None  # the image's short and long side; unknown if it was cut from its padding


def textures(pixels: np.ndarray) -> list[Texture]:
    """Up to three textures of an RGB image. A copy shares at least one.

    The whole image, stretched to a square, survives any resizing. Its central square survives turning by
    any angle. And an image that was padded, or turned on a larger canvas, is cut out again.
    """
    height, width, _ = pixels.shape
    side = min(height, width)
    if side < MIN_SIDE:
        return []
    grey = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2GRAY)
    frame = (side, max(height, width))
    views = [Texture(_layers(grey), frame)]
    if height != width:
        central = cv2.getRectSubPix(grey, (side, side), ((width - 1) / 2, (height - 1) / 2))
        views.append(Texture(_layers(central), frame))
    unpadded = _without_padding(grey)
    if unpadded is not None:
        views.append(Texture(_layers(unpadded), None))
    return views


def signatures(batch: Sequence[Texture]) -> np.ndarray:
    """A short vector for each texture, which turning and mirroring do not change."""
    strengths = np.abs(_spectra(batch)[..., :HARMONICS])
    ring_pairs = strengths[:, :, 0::2] + strengths[:, :, 1::2]
    layers = ring_pairs.reshape(len(batch), 2, -1)
    layers /= np.linalg.norm(layers, axis=2, keepdims=True) + 1e-6
    layers[:, GRAIN] /= 2  # JPEG changes the grain more than the edges
    return layers.reshape(len(batch), -1)


def correlations(firsts: Sequence[Texture], seconds: Sequence[Texture]) -> tuple[np.ndarray, np.ndarray]:
    """Compare textures pair by pair, at the angle and mirroring at which each fits best.

    Returns
    -------
    edges, grain : ndarray
        Each pair's correlation in that layer.
    """
    first, second = _spectra(firsts), _spectra(seconds)
    turned = _at_each_angle(first, second)
    mirrored = _at_each_angle(first, second.conj())
    covariances = np.concatenate([turned, mirrored], axis=2)  # pairs × layers × alignments
    scale = np.maximum(np.sqrt(_variance(first) * _variance(second)), MIN_VARIANCE)
    by_alignment = covariances / scale[..., None]
    best = by_alignment.sum(axis=1).argmax(axis=1)
    at_best = by_alignment[np.arange(len(best)), :, best]
    return at_best[:, EDGES], at_best[:, GRAIN]


def _spectra(batch: Sequence[Texture]) -> np.ndarray:
    """The Fourier series of each ring, weighted by the share of the disc that the ring stands for."""
    weights = np.sqrt(RADII / RADII.sum()) / LEVELS
    stack = np.stack([texture.layers for texture in batch])
    spectra = fft.rfft(stack * weights, norm="forward")
    spectra[..., 0] = 0  # a ring's mean is the same for any round nucleus in the centre
    return spectra


def _at_each_angle(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The covariance of each layer as one of two spectra is turned: their circular cross-correlation."""
    return fft.irfft((first * second.conj()).sum(axis=2), TRIED_ANGLES, norm="forward")


def _variance(spectra: np.ndarray) -> np.ndarray:
    return 2 * (spectra.real**2 + spectra.imag**2).sum(axis=(2, 3))


def _without_padding(grey: np.ndarray) -> np.ndarray | None:
    """The upright rectangle that lies on a plain background, if there is one."""
    corners = grey[[0, 0, -1, -1], [0, -1, 0, -1]]
    if np.ptp(corners) > PADDING_NOISE / 2:
        return None
    is_content = np.abs(grey - np.median(corners).astype(np.float32)) > PADDING_NOISE
    points = cv2.findNonZero(cv2.medianBlur(is_content.astype(np.uint8), 3))
    if points is None:
        return None
    outline = cv2.convexHull(points)
    centre, (width, height), angle = cv2.minAreaRect(outline)
    is_rectangle = cv2.contourArea(outline) > 0.95 * width * height
    if not is_rectangle or not 0.2 < width * height / grey.size < 0.95:
        return None
    size = np.array([round(width + 0.5), round(height + 0.5)])
    upright = cv2.getRotationMatrix2D(centre, angle, 1).astype(np.float64)
    upright[:, 2] += (size - 1) / 2 - centre
    return cv2.warpAffine(grey, upright, size.tolist(), borderMode=cv2.BORDER_REPLICATE)


def _layers(grey: np.ndarray) -> np.ndarray:
    small = np.asarray(Image.fromarray(grey).convert("F").resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    detail = _blur(small, FINE_BLUR) - _blur(small, COARSE_BLUR)
    contrast = np.sqrt(_blur(detail**2, CONTRAST_BLUR)) + FLAT
    is_known = (small > 3) & (small < 252)  # brightening leaves no detail in pure white
    known_contrast = np.sort(contrast[is_known & IN_DISC])
    if len(known_contrast) == 0:
        return np.zeros((2, RINGS, ANGLES), np.int8)
    quiet_contrast = known_contrast[int(QUIET_SHARE * len(known_contrast))]
    is_quiet = contrast < OUTLINE_CONTRAST * quiet_contrast

    edges = _on_rings(detail * is_known)
    edges /= edges.std() + FLAT
    grain = _on_rings(detail / contrast * (is_quiet & is_known))
    return (np.stack([edges, grain]) * LEVELS).round().clip(-127, 127).astype(np.int8)


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _on_rings(image: np.ndarray) -> np.ndarray:
    return cv2.remap(image, RING_X, RING_Y, cv2.INTER_LINEAR)
