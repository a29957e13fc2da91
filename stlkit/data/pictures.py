"""From an image file or array, in any mode and depth, to a square of 8-bit RGB.

Whatever would be lost on the way is refused, until the reader says in a `Reading` what to keep.
"""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageColor, ImageOps, PngImagePlugin, UnidentifiedImageError

from stlkit.errors import InputError, unknown

MAX_MEGAPIXELS = 80
MIXED_SIZE = 96  # for images that share no size
DEEP_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".pnm", ".jp2", ".j2k")  # may pass 8 bits
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".avif", ".heic", ".heif", ".mpo"),
    *(".bmp", ".gif", ".ppm", ".pbm", *DEEP_SUFFIXES),
}
FULL_LEVELS = ((0, 2**16 - 1), (0, 1))  # of whole numbers, and of floats
# Pillow knows more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000", "HEIF")
_LARGEST_PROFILE = 2**25  # Pillow's own limit of 1 MiB is less than slide scanners write
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SENSOR_BITS = (8, 10, 12, 14, 16)
_OPAQUE = 250

Levels = tuple[float, float]  # the values that are shown as black and as white


@dataclass(frozen=True)
class Reading:
    """The reader's choices, which `load_images` explains. A run keeps those of its images."""

    fit: str | None = None
    levels: Levels | None = None
    bands: tuple[int, ...] | None = None
    page: int | None = None
    background: str | None = None
    found_levels: Levels | None = None  # in the source, if the reader gave none

    def __post_init__(self) -> None:
        for name in ("levels", "bands", "found_levels"):  # JSON gives lists
            if isinstance(value := getattr(self, name), Sequence):
                object.__setattr__(self, name, tuple(value))
        if self.fit not in (None, "whole", "centre") and not str(self.fit).startswith("timm:"):
            raise unknown("fit", self.fit, ("whole", "centre"))
        if (levels := self.levels) is not None:
            is_pair = np.shape(levels) == (2,) and all(isinstance(each, Real) for each in levels)
            if not (is_pair and -np.inf < levels[0] < levels[1] < np.inf):
                raise InputError(f"levels must be (black, white), such as (0, 4095); got {levels}.")
            object.__setattr__(self, "levels", tuple(map(float, levels)))
        is_short = isinstance(self.bands, tuple) and 1 <= len(self.bands) <= 3
        if self.bands is not None and not (is_short and all(map(_is_index, self.bands))):
            raise InputError(f"bands must be up to three numbers from 0; got {self.bands}.")
        if self.page is not None and not _is_index(self.page):
            raise InputError(f"page must be a whole number from 0; got {self.page!r}.")
        if self.background is not None and self.background not in ImageColor.colormap:
            raise unknown("background", self.background, ("white", "black", "grey"))

    @property
    def shown(self) -> Levels | None:
        return self.levels or self.found_levels


CHOICES = ("fit", "levels", "bands", "page", "background")
AS_IT_COMES = Reading()


def _is_index(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) >= 0


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 (3, size, size)
    enlarged: bool
    identity: int = 0  # of the file, or of the pixels before they were resized


def identity_of(content: bytes) -> int:
    """A number that only the same bytes share."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little", signed=True)


class Raw(NamedTuple):
    """A picture that Pillow would misread: it has more than 8 bits, or bands of its own."""

    values: np.ndarray  # (H, W, bands)
    has_alpha: bool  # as the last band
    orientation: int = 1  # as in EXIF
    zero_is_white: bool = False


class Unreadable(Exception):
    """The reason to leave a file out."""


def from_bytes(path: str, content: bytes, size: int, reading: Reading = AS_IT_COMES) -> Picture:
    image = open_picture(path, content, reading.page)
    with _decoding():
        if isinstance(image, Raw):
            image = from_raw(path, image, reading)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        picture = square(to_rgb(path, image, reading), size, reading.fit)
    return picture._replace(identity=identity_of(content))


def from_image(image: Image.Image, size: int, fit: str | None = None) -> Picture:
    """Resample an RGB image that came from no file."""
    pixels = np.asarray(image).transpose(2, 0, 1)
    return square(image, size, fit)._replace(identity=identity_of(pixels.tobytes()))


def from_array(pixels: np.ndarray, size: int, fit: str | None = None) -> Picture:
    """Resample a uint8 array (3, H, W)."""
    if pixels.shape[1:] == (size, size) and not str(fit).startswith("timm:"):
        return Picture(pixels, enlarged=False, identity=identity_of(pixels.tobytes()))
    return from_image(Image.fromarray(pixels.transpose(1, 2, 0)), size, fit)


def square(image: Image.Image, size: int, fit: str | None = None) -> Picture:
    side = min(image.size)
    if fit == "centre":
        left, top = (image.width - side) // 2, (image.height - side) // 2
        image = image.crop((left, top, left + side, top + side))
    elif fit and fit.startswith("timm:"):
        image = _timms_resizing(fit.removeprefix("timm:"), size)(image)
    image = image.resize((size, size), Image.Resampling.BICUBIC)
    return Picture(np.asarray(image).transpose(2, 0, 1), enlarged=side < size)


@cache
def _timms_resizing(model: str, size: int) -> Any:
    import timm
    from torchvision.transforms import Compose

    facts: Any = timm.get_pretrained_cfg(model)
    crop = {"crop_pct": facts.crop_pct, "crop_mode": facts.crop_mode}
    steps: Any = timm.data.create_transform(size, interpolation=facts.interpolation, **crop)
    return Compose(steps.transforms[:-2])  # the last two make a tensor, and standardise it


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (Unreadable, InputError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise Unreadable("not an image") from None
    except Exception as error:  # decoders raise all kinds on damaged input
        raise Unreadable(f"truncated or damaged: {error}") from None


def open_image(path: str, content: bytes) -> Image.Image:
    """Read the header only."""
    if not content:
        raise Unreadable("empty file")
    Image.init()
    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, _LARGEST_PROFILE)
    if content[4:8] == b"ftyp":  # a phone's photograph, whatever its name
        from pillow_heif import register_heif_opener

        register_heif_opener()
    with _decoding():
        try:
            formats = [name for name in _FORMATS if name in Image.OPEN]
            image = Image.open(io.BytesIO(content), formats=formats)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            _check_area(path, np.inf)
    _check_area(path, image.width * image.height)
    return image


def _check_area(path: str, pixels: float) -> None:
    if pixels > MAX_MEGAPIXELS * 10**6:
        raise InputError(
            f"{path} has more than {MAX_MEGAPIXELS} megapixels, the limit for one image. "
            "Shrink it, or move it out of the source."
        )


def open_picture(path: str, content: bytes, page: int | None) -> Image.Image | Raw:
    """An ordinary picture is only opened, and not yet decoded."""
    with _decoding():
        if content.startswith(_TIFF_STARTS):
            return _open_tiff(path, content, page)
        image: Any = open_image(path, content)
        # A phone's JPEG or HEIC holds further pictures too, but those are previews and depth maps.
        if image.format in ("GIF", "WEBP", "PNG", "AVIF") and getattr(image, "is_animated", False):
            image.seek(_chosen_page(path, image.n_frames, page))
        elif image.format == "PNG" and ";16" in str(image.tile[0][3]):  # Pillow keeps only 8 bits
            from imagecodecs import png_decode

            values = np.atleast_3d(png_decode(content))
            return Raw(values, values.shape[2] in (2, 4), _orientation(image))
        if image.mode.startswith(("I", "F")):
            return Raw(np.atleast_3d(np.asarray(image)), False, _orientation(image))
        return image


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _chosen_page(path: str, count: int, page: int | None) -> int:
    if count > 1 and (page is None or page >= count):
        raise InputError(
            f"{path} has {count} pages or frames, and a file gives one picture. Save each as a "
            f"file of its own, or choose one: page=0 is the first, and {count - 1} the last."
        )
    return page if page and count > 1 else 0


def _open_tiff(path: str, content: bytes, chosen: int | None) -> Image.Image | Raw:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

    with TiffFile(io.BytesIO(content)) as tiff:
        pages: Any = list(tiff.pages)
        pages = [pages[0], *(p for p in pages[1:] if not (p.is_reduced or p.is_mask))]
        page = pages[_chosen_page(path, len(pages), chosen)]
        _check_area(path, page.imagewidth * page.imagelength * max(1, page.samplesperpixel // 4))
        if page.imagedepth > 1:
            raise InputError(f"{path} is a volume. Save each slice as a file of its own.")
        has_alpha = page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        usual = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
        bands = usual.get(page.photometric)  # None for a palette, or another space of colours
        if not bands or (
            page.dtype in (np.uint8, bool) and page.samplesperpixel == bands + has_alpha
        ):
            image = open_image(path, content)
            image.seek(page.index)
            return image
        values = page.asarray()
        values = np.moveaxis(values, page.axes.index("S"), 2) if "S" in page.axes else values
        is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
        orientation = page.tags.valueof("Orientation", 1)
        return Raw(np.atleast_3d(values), has_alpha, orientation, is_inverted)


def _colours_and_alpha(name: str, raw: Raw, bands: Any) -> tuple[np.ndarray, np.ndarray | None]:
    count = raw.values.shape[2]
    if count > 3 and bands and max(bands) < count:
        return raw.values[:, :, bands], None
    if count - raw.has_alpha > 3 or (count > 3 and bands):
        raise InputError(
            f"{name} has {count} bands, and an encoder takes three. Choose them by their numbers "
            f"from 0 to {count - 1}, as in bands=[0,1,2]."
        )
    return (raw.values[:, :, :-1], raw.values[:, :, -1]) if raw.has_alpha else (raw.values, None)


def from_raw(name: str, raw: Raw, reading: Reading) -> Image.Image:
    values, alpha = _colours_and_alpha(name, raw, reading.bands)
    if values.dtype != np.uint8:
        black, white = reading.shown or shared_levels([(name, raw)], reading) or (0, 1)
        values = np.nan_to_num(values.astype(np.float64), nan=black, neginf=black, posinf=white)
        is_colour = values.shape[2] > 1 or alpha is not None
        if (black, white) == FULL_LEVELS[0] and is_colour:
            values = values // 256  # as Pillow rounds these, so that stored runs know their images
        else:
            values = np.rint((values - black) * (255 / (white - black)))
        values = values.clip(0, 255).astype(np.uint8)
    if values.shape[2] == 2:  # as microscopists show two stains
        values = np.dstack([values, np.zeros_like(values[:, :, 0])])
    values = 255 - values if raw.zero_is_white else values
    image = Image.fromarray(np.broadcast_to(values, (*values.shape[:2], 3)))
    if alpha is not None:
        is_float = alpha.dtype.kind == "f"
        alpha = np.rint(255 * alpha.clip(0, 1)) if is_float else alpha >> 8 * (alpha.itemsize - 1)
        image.putalpha(Image.fromarray(np.nan_to_num(alpha).astype(np.uint8)))
    image.getexif()[ExifTags.Base.Orientation] = raw.orientation
    return image


def shared_levels(pictures: Iterable[tuple[str, Raw]], reading: Reading) -> Levels | None:
    """One range for all the deep pictures of a source, so that a dim one stays dimmer."""
    lowest, highest, usual, kinds = (np.inf, ""), (-np.inf, ""), [], set()
    for name, raw in pictures:
        values, _ = _colours_and_alpha(name, raw, reading.bands)
        values = values[np.isfinite(values)]
        if values.dtype != np.uint8 and values.size:
            kinds.add(values.dtype.kind == "f")
            low, high = values.min().item(), values.max().item()
            lowest, highest = min(lowest, (low, name)), max(highest, (high, name))
            # Hot pixels are rare, and "no data" is a file's smallest or largest value.
            inner = values[(low < values) & (values < high)].astype(np.float64)
            if inner.size:
                usual += np.quantile(inner[:: 1 + inner.size // 2**16], [0.001, 0.999]).tolist()
    if not kinds:
        return None
    (low, darkest), (high, brightest) = lowest, highest
    spans = f"The values range from {low:g} in {darkest} to {high:g} in {brightest}"
    ask = "Say which are black and white, as in levels=[{:g},{:g}]. Those beyond are cut off."
    if len(kinds) > 1:
        raise InputError(f"{spans}, some as floats and some as whole numbers. Convert them to one.")
    if known := reading.found_levels:
        if low < known[0] or high > known[1] or 0 < high - low < (known[1] - known[0]) / 255:
            raise InputError(f"{spans}, unlike the run's training images. {ask.format(*known)}")
        return known
    black, white = _round_levels(low, high, are_floats=kinds.pop())
    if usual and 0 < max(usual) - min(usual) < max((white - black) / 16, (high - low) / 4):
        raise InputError(
            f"{spans}, but most lie close together, so the pictures would be nearly flat. Hot "
            f"pixels, a no-data value or an offset do that. {ask.format(min(usual), max(usual))}"
        )
    return black, white


def _round_levels(low: float, high: float, are_floats: bool) -> Levels:
    if low < 0:
        return low, max(high, 0)
    if are_floats:
        return 0, 255 if 128 <= high <= 255 else max(high, 1)
    return 0, next((2**bits - 1 for bits in _SENSOR_BITS if high < 2**bits), high)


def to_rgb(name: str, image: Image.Image, reading: Reading) -> Image.Image:
    if image.mode == "RGBA" and reading.bands:
        return from_raw(name, Raw(np.asarray(image), has_alpha=True), reading)
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    if not reading.background:
        _require_a_cut_out(name, np.asarray(image))
    ground = Image.new("RGBA", image.size, reading.background or "white")
    return Image.alpha_composite(ground, image).convert("RGB")


def _require_a_cut_out(name: str, values: np.ndarray) -> None:
    """Only then is it plain that the last band is transparency, and that white is a safe ground."""
    alpha = values[:, :, 3]
    if alpha.min() >= _OPAQUE:
        return
    if alpha.max() < _OPAQUE or np.mean((alpha > 0) & (alpha < _OPAQUE)) > 0.5:
        raise InputError(
            f"{name} has a fourth band that is seldom opaque, so it may be a stain or infrared. If "
            "so, choose three, as in bands=[0,1,2]. If it is transparency, pass background='white'."
        )
    if np.median(values[alpha >= _OPAQUE, :3].min(1)) >= 240 and np.ptp(values[alpha > 0, :3]) < 32:
        raise InputError(
            f"{name} is white on a transparent ground, so on white it would be blank. Pass "
            "background='black', or another colour."
        )
