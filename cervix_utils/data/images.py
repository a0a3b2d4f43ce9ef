"""Bytes to pixels, and pixels to the square that a model sees."""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cervix_utils.data.depth import to_image

ENDINGS = {
    *(".bmp", ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".webp"),
    *(".jp2", ".j2k", ".jpf", ".jpx", ".gif", ".pgm", ".ppm", ".pnm"),
}
PILLOW_FORMATS = ("BMP", "PNG", "JPEG", "GIF", "PPM", "JPEG2000", "WEBP")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # in both byte orders, and BigTIFF
DEEP_PPM = re.compile(rb"P6\s+(#.*\s+)?\d+\s+\d+\s+65535\s")  # the header of 16-bit colour
MAX_PIXELS = 25_000_000
MAX_FIELD_PIXELS = 80_000_000  # of a field with marks: above any camera's frame, and below a whole slide
COLOUR_NOISE = 3  # levels by which the channels of a grey pixel may differ
MICROMETRES_AN_INCH = 25_400
MICROSCOPE_PIXELS = (0.01, 5.0)  # in micrometres; a screen's or a printer's are larger
SCANNER_DPI = (6400, 9600)  # the only usual resolutions that fall within that range
BACKGROUND, CYTOPLASM, NUCLEUS = 0, 1, 2


class Decoded(NamedTuple):
    """An image's pixels, and what its file says about them."""

    pixels: np.ndarray  # height × width × RGB, in bytes
    file_format: str
    pixel_size: float | None = None  # in micrometres, if the file states it


def decode(content: bytes | Exception, max_pixels: int = MAX_PIXELS) -> Decoded:
    """Read an image as RGB bytes, in whichever format, mode and bit depth it was saved.

    Parameters
    ----------
    content : bytes or Exception
        The file, or the error that reading it gave.
    max_pixels : int
        A larger image is refused from its header.

    Returns
    -------
    Decoded
        The upright pixels, the file's format, and the pixel size if the file states one.

    Raises
    ------
    ValueError
        For every failure, that of reading the file too. It names the cause.
    """
    with _failures_as_value_errors(max_pixels):
        if isinstance(content, Exception):
            raise content
        if content.startswith(TIFF_SIGNATURES):
            return _decode_tiff(content, max_pixels)
        return _decode_with_pillow(content, max_pixels)


def pixel_count(content: bytes) -> int:
    """Height times width, from the header alone. A ValueError says why the header cannot be read."""
    width, height = image_size(content)
    return width * height


def image_size(content: bytes) -> tuple[int, int]:
    """Width and height as they are stored, from the header alone."""
    with _failures_as_value_errors():
        if content.startswith(TIFF_SIGNATURES):
            from cervix_utils.data.tiff import Tiff

            return Tiff(content).size
        return Image.open(io.BytesIO(content), formats=PILLOW_FORMATS).size


@contextmanager
def _failures_as_value_errors(max_pixels: int = MAX_PIXELS) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise ValueError(f"not an image in one of the formats TIFF, {', '.join(PILLOW_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise ValueError(f"past the limit of {max_pixels:,} pixels") from None
    except (ValueError, OSError) as error:
        raise ValueError(str(error) or type(error).__name__) from error
    except Exception as error:  # damage can surface as any error of a decoder
        raise ValueError(f"it is damaged: {str(error) or type(error).__name__}") from error


def _decode_tiff(content: bytes, max_pixels: int) -> Decoded:
    from cervix_utils.data.tiff import Tiff

    tiff = Tiff(content)
    _check_size(*tiff.size, max_pixels)
    return Decoded(_upright_rgb(tiff.image()), "TIFF", _of_a_microscope(tiff.pixel_size()))


def _decode_with_pillow(content: bytes, max_pixels: int) -> Decoded:
    image: Image.Image = Image.open(io.BytesIO(content), formats=PILLOW_FORMATS)
    _check_size(*image.size, max_pixels)
    file_format = str(image.format)
    frames = getattr(image, "n_frames", 1)
    if frames > 1 and file_format != "MPO":  # a camera's JPEG, whose further frames are previews
        raise ValueError(f"it holds {frames} frames, and which to read is ambiguous")
    dpi = float(image.info.get("dpi", (0, 0))[0])
    pixel_size = MICROMETRES_AN_INCH / dpi if dpi else None
    if deep := _deep_samples(image, content):
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        image = to_image(*deep)
        image.getexif()[ExifTags.Base.Orientation] = orientation
    return Decoded(_upright_rgb(image), file_format, _of_a_microscope(pixel_size))


def _check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise ValueError(f"{width} × {height} is past the limit of {max_pixels:,} pixels")


def _deep_samples(image: Image.Image, content: bytes) -> tuple[np.ndarray, int | None] | None:
    """The samples and declared depth of an image of over 8 bits, which Pillow would cut or clip."""
    if image.format == "PNG" and content[24] == 16:  # the bit depth in the header
        import imagecodecs

        header = content[: content.index(b"IDAT")]
        _, _, significant_bits = header.partition(b"sBIT")
        return imagecodecs.png_decode(content), significant_bits[0] if significant_bits else None
    if image.format == "JPEG2000":
        size_marker = content.index(b"\xff\x4f\xff\x51")
        bits = content[size_marker + 42] % 128 + 1  # of the first component
        if bits > 8:
            import imagecodecs

            return imagecodecs.jpeg2k_decode(content), bits
    if image.format == "PPM" and (deep := DEEP_PPM.match(content)):
        samples = np.frombuffer(content, ">u2", 3 * image.width * image.height, deep.end())
        return samples.reshape(image.height, image.width, 3), None
    if image.mode.startswith(("I", "F")):
        return np.asarray(image), None
    return None


def _upright_rgb(image: Image.Image) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:  # a slide is white where nothing lies on it
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _of_a_microscope(pixel_size: float | None) -> float | None:
    """The stated pixel size, unless it is that of a screen, a printer or a flatbed scanner."""
    smallest, largest = MICROSCOPE_PIXELS
    if pixel_size is None or not smallest <= pixel_size <= largest:
        return None
    if round(MICROMETRES_AN_INCH / pixel_size) in SCANNER_DPI:
        return None
    return round(pixel_size, 5)


def is_grey(pixels: np.ndarray) -> bool:
    """Whether an RGB image has no colour, beyond the traces that lossy compression leaves."""
    height, width = pixels.shape[:2]
    for rows in (pixels[::16], pixels):  # a few rows hold enough colour to settle it for most images
        red, green, blue = np.moveaxis(rows.astype(np.int16), -1, 0)
        is_coloured = (abs(red - green) > COLOUR_NOISE) | (abs(blue - green) > COLOUR_NOISE)
        if is_coloured.sum() / (height * width) >= 0.01:
            return False
    return True


def mask_regions(pixels: np.ndarray) -> np.ndarray:
    """A Herlev mask's colours as BACKGROUND, CYTOPLASM or NUCLEUS."""
    blue = pixels[..., 2] * ((pixels[..., 0] | pixels[..., 1]) == 0)
    return ((blue == 128) * CYTOPLASM + (blue == 255) * NUCLEUS).astype(np.uint8)


def checksum(pixels: np.ndarray) -> str:
    """A short fingerprint of the pixels and their shape."""
    content = hashlib.sha256(str(pixels.shape).encode())
    content.update(np.ascontiguousarray(pixels).data)
    return content.hexdigest()[:12]


def square(pixels: np.ndarray, size: int, crop: float = 1.0) -> np.ndarray:
    """Stretch bilinearly to a square of `size / crop` pixels, and keep the central `size`."""
    outer = round(size / crop)
    margin = round((outer - size) / 2)
    stretched = np.asarray(Image.fromarray(pixels).resize((outer, outer), Image.Resampling.BILINEAR))
    return stretched[margin : margin + size, margin : margin + size]
