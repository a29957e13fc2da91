"""From the bytes of an image file, in any mode, to the same square RGB picture."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from stlkit.errors import InputError

MAX_MEGAPIXELS = 80
MIXED_SIZE = 96  # for images that share no size
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".mpo"),
    *(".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k"),
}
TO_CONVERT = {
    *(".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".jxl", ".exr", ".psd", ".svg"),
    *(".dcm", ".nii", ".fits", ".czi", ".nd2", ".lif", ".svs"),
}
# Pillow knows more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000", "HEIF")
_LARGEST_PROFILE = 2**25  # Pillow's own limit of 1 MiB is less than slide scanners write


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 (3, size, size)
    enlarged: bool
    remark: str = ""  # what the file has that the picture lacks


class Unreadable(Exception):
    """The reason to leave a file out."""


def open_image(path: str, content: bytes) -> Image.Image:
    """Read the header only."""
    if not content:
        raise Unreadable("empty file")
    Image.init()
    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, _LARGEST_PROFILE)
    if content[4:8] == b"ftyp":  # a phone's photograph, whatever its name
        from pi_heif import register_heif_opener

        register_heif_opener()
    try:
        image = Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _too_large(path) from None
    except UnidentifiedImageError:
        raise Unreadable("not an image") from None
    except Exception as error:  # decoders raise all kinds on damaged input
        raise Unreadable(f"truncated or damaged: {error}") from None
    check_area(path, image.width * image.height)
    return image


def check_area(path: str, pixels: int) -> None:
    if pixels > MAX_MEGAPIXELS * 10**6:
        raise _too_large(path)


def _too_large(path: str) -> InputError:
    return InputError(
        f"{path} has more than {MAX_MEGAPIXELS} megapixels, the limit for one image. "
        "Shrink it, or move it out of the source."
    )


def from_bytes(path: str, content: bytes, size: int) -> Picture:
    image = open_image(path, content)
    try:
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        picture = square(to_rgb(image), size)
        if image.format in ("GIF", "WEBP", "PNG") and getattr(image, "is_animated", False):
            return picture._replace(remark="several frames, of which only the first is read")
        return picture
    except (Unreadable, MemoryError):
        raise
    except Exception as error:
        raise Unreadable(f"truncated or damaged: {error}") from None


def from_array(pixels: np.ndarray, size: int) -> Picture:
    """Resample a uint8 array (3, H, W)."""
    if pixels.shape[1:] == (size, size):
        return Picture(pixels, enlarged=False)
    return square(Image.fromarray(pixels.transpose(1, 2, 0)), size)


def square(image: Image.Image, size: int) -> Picture:
    """The central square of an RGB image, resampled to `size`."""
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    image = image.crop((left, top, left + side, top + side))
    image = image.resize((size, size), Image.Resampling.BICUBIC)
    return Picture(np.asarray(image).transpose(2, 0, 1), enlarged=side < size)


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these
        values = np.asarray(image, dtype=np.float64)
        white = 1 if image.mode == "F" else 65535
        if not ((values >= 0) & (values <= white)).all():
            raise Unreadable(f"values outside 0 to {white}; save it with 8 or 16 bits")
        if "transparency" in image.info:
            values = np.where(values == image.info["transparency"], white, values)
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
