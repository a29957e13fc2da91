"""Pictures from instruments: more than 8 bits a value, or more bands than three.

A file does not say which value is white. Scaling each picture by itself would hide that one is
dimmer than another, so all the pictures of a source share one range.
"""

import io
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from stlkit.data.decode import Picture, Unreadable, check_area, open_image, square, to_rgb
from stlkit.errors import InputError

Ranges = dict[str, tuple[float, float]]  # black and white, for each `Raw.kind`
USUAL: Ranges = {"integer": (0, 2**16 - 1), "float": (0, 1)}
SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".pnm", ".jp2", ".j2k")  # that may hold such values
_SENSOR_BITS = (8, 10, 12, 14, 16)
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Raw(NamedTuple):
    values: np.ndarray  # (H, W, bands)
    alpha: np.ndarray | None = None  # (H, W), uint8
    orientation: int = 1  # as in EXIF
    zero_is_white: bool = False
    remark: str = ""

    @property
    def kind(self) -> str:
        if self.values.dtype == np.uint8:
            return "byte"
        return "float" if self.values.dtype.kind == "f" else "integer"


def read_raw(path: str, content: bytes) -> Raw | None:
    """The file's own values, or None for an ordinary picture, which Pillow reads rightly."""
    if not path.lower().endswith(SUFFIXES):
        return None
    try:
        return _tiff(path, content) if content.startswith(_TIFF_STARTS) else _other(path, content)
    except (Unreadable, InputError, MemoryError):
        raise
    except Exception as error:  # decoders raise all kinds on damaged input
        raise Unreadable(f"truncated or damaged: {error}") from None


def _other(path: str, content: bytes) -> Raw | None:
    image: Any = open_image(path, content)
    if image.format == "PNG" and ";16" in str(image.tile[0][3]):  # Pillow keeps 8 bits of a colour
        from imagecodecs import png_decode

        values = np.atleast_3d(png_decode(content))
    elif image.mode.startswith(("I", "F")):
        values = np.atleast_3d(np.asarray(image))
    else:
        return None
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if values.shape[2] in (2, 4):
        return Raw(values[:, :, :-1], _opacity(values[:, :, -1]), orientation)
    return Raw(values, orientation=orientation)


def _tiff(path: str, content: bytes) -> Raw | None:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

    with TiffFile(io.BytesIO(content)) as tiff:
        page: Any = tiff.pages[0]
        check_area(path, page.imagewidth * page.imagelength * max(1, page.samplesperpixel // 4))
        if page.photometric not in (
            PHOTOMETRIC.MINISWHITE,
            PHOTOMETRIC.MINISBLACK,
            PHOTOMETRIC.RGB,
        ):
            return None  # a palette, or another space of colours
        has_alpha = page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        bands = page.samplesperpixel - has_alpha
        usual_bands = 3 if page.photometric == PHOTOMETRIC.RGB else 1
        if page.dtype in (np.uint8, bool) and bands == usual_bands:
            return None
        if page.imagedepth > 1:
            raise Unreadable("a volume; save each slice as a file of its own")
        values = page.asarray()
        values = np.moveaxis(values, page.axes.index("S"), 2) if "S" in page.axes else values
        values = np.atleast_3d(values)
        shown = values[:, :, : min(bands, 3)]
        if bands == 2:  # as microscopists show two stains
            shown = np.dstack([shown, np.zeros_like(shown[:, :, :1])])
        return Raw(
            shown,
            _opacity(values[:, :, -1]) if has_alpha else None,
            page.tags.valueof("Orientation", 1),
            page.photometric == PHOTOMETRIC.MINISWHITE,
            "more than three bands, of which the first three are read as RGB" * (bands > 3),
        )


def _opacity(alpha: np.ndarray) -> np.ndarray:
    if alpha.dtype.kind == "f":
        return np.rint(255 * np.nan_to_num(alpha).clip(0, 1)).astype(np.uint8)
    return (alpha >> 8 * (alpha.itemsize - 1)).astype(np.uint8)


def has_more_pages(content: bytes) -> bool:
    """Whether a TIFF holds further pictures. A thumbnail or a mask is none."""
    if not content.startswith(_TIFF_STARTS):
        return False
    from tifffile import TiffFile, TiffFileError

    with suppress(TiffFileError), TiffFile(io.BytesIO(content)) as tiff:
        pages: Any = tiff.pages[1:]
        return any(not (page.is_reduced or page.is_mask) for page in pages)
    return False


def shared_ranges(pictures: Iterable[Raw]) -> Ranges:
    extremes: dict[str, list[float]] = {}
    for raw in pictures:
        known = raw.values[np.isfinite(raw.values)]
        if raw.kind in USUAL and known.size:
            extremes.setdefault(raw.kind, []).extend([known.min().item(), known.max().item()])
    return {kind: _range(kind, min(found), max(found)) for kind, found in extremes.items()}


def _range(kind: str, lowest: float, highest: float) -> tuple[float, float]:
    if lowest < 0:
        return lowest, max(highest, 0)
    if kind == "integer":
        return 0, next((2**bits - 1 for bits in _SENSOR_BITS if highest < 2**bits), highest)
    return 0, 255 if 128 <= highest <= 255 else max(highest, 1)


def as_picture(raw: Raw, ranges: Ranges, size: int) -> Picture:
    black, white = {"byte": (0, 255), **USUAL, **ranges}[raw.kind]
    values, remark = raw.values.astype(np.float64), raw.remark
    if not np.isfinite(values).all():
        values = np.nan_to_num(values, nan=black, neginf=black, posinf=white)
        remark = remark or "values that are NaN or infinite, which are shown as black or white"
    levels = np.rint((values - black) * (255 / (white - black)))
    if (black, white) == USUAL["integer"] and (values.shape[2] > 1 or raw.alpha is not None):
        levels = values // 256  # as Pillow rounds these, so that stored runs know their images
    levels = levels.clip(0, 255).astype(np.uint8)
    levels = 255 - levels if raw.zero_is_white else levels

    image = Image.fromarray(np.broadcast_to(levels, (*levels.shape[:2], 3)))
    if raw.alpha is not None:
        image.putalpha(Image.fromarray(raw.alpha))
    image.getexif()[ExifTags.Base.Orientation] = raw.orientation
    ImageOps.exif_transpose(image, in_place=True)
    return square(to_rgb(image), size)._replace(remark=remark)
