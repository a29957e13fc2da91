"""Files from microscopes, scanners, satellites and phones."""

import io
from base64 import b64decode

import numpy as np
import pytest
import tifffile
import torch
from helpers import as_tensor, encoded, picture, png, write
from imagecodecs import png_encode
from PIL import Image, ImageCms

from stlkit import load_images

RAMP = np.linspace(0, 1, 256).reshape(16, 16)
COLOURS = np.dstack([RAMP, RAMP.T, 1 - RAMP])
# A flat red square of 16 px.
HEIC = b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAXxtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAACJpbG9jAAAAAERAAAEAAQAAAAABoAABAAAAAAAAADcAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABo"
    "dmMxAAAAAA5waXRtAAAAAAABAAAA/GlwcnAAAADcaXBjbwAAAHVodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEA"
    "GEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQApQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbqrprm4CGgwIAAAAyAAAAD"
    "AIRiAAEABkQBwXPBiQAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAAChjbGFwAAAAEAAAAAEA"
    "AAAQAAAAAf///9AAAAAC////0AAAAAIAAAAQcGl4aQAAAAADCAgIAAAAGGlwbWEAAAAAAAAAAQABBYECAwWEAAAAP21k"
    "YXQAAAAzKAGvBjIWhzSJIPC/tQT///ZU/2X8l1qzWyeuEfpjx+S3kJGe9F97GFLlPHQg9JxTuc2A"
)


def tiff(values, **options):
    content = io.BytesIO()
    tifffile.imwrite(content, values, **options)
    return content.getvalue()


def in_bits(values, bits):
    return np.rint(values * (2**bits - 1)).astype("uint16")


def assert_shows(pixels, truth):
    assert np.abs(pixels.permute(1, 2, 0).numpy() - 255 * np.atleast_3d(truth)).max() <= 1


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
@pytest.mark.parametrize("truth", [RAMP, COLOURS])
@pytest.mark.parametrize("ending, encode", [("png", png_encode), ("tif", tiff)])
def test_few_bits_in_16_get_one_range_for_all_splits(tmp_path, bits, truth, ending, encode):
    shares = {"train/a": 1, "test/a": 0.2}
    write(tmp_path, {f"{n}.{ending}": encode(in_bits(s * truth, bits)) for n, s in shares.items()})
    for name, share in shares.items():
        with pytest.warns(UserWarning, match=f"from 0 to {2**bits - 1} are shown"):
            assert_shows(load_images(tmp_path, name[:-2]).pixels[0], share * truth)


@pytest.mark.filterwarnings("error")
def test_true_16_bits_stay_as_pillow_reads_them_and_a_dark_picture_stays_dark(tmp_path):
    bright = png_encode(in_bits(COLOURS, 16))
    pixels = load_images(
        write(tmp_path, {"a.png": bright, "b.png": png_encode(in_bits(RAMP, 12))})
    ).pixels
    assert torch.equal(pixels[0], as_tensor(Image.open(io.BytesIO(bright))))
    assert_shows(pixels[1], RAMP / 16)


FORMS = {
    "planar": (
        in_bits(COLOURS, 16).transpose(2, 0, 1),
        {"photometric": "rgb", "planarconfig": 2},
        COLOURS,
    ),
    "zero is white": (in_bits(1 - RAMP, 16), {"photometric": "miniswhite"}, RAMP),
    "packed": (in_bits(RAMP, 12), {"bitspersample": 12}, RAMP),
    "big-endian LZW": (in_bits(RAMP, 16), {"byteorder": ">", "compression": "lzw"}, RAMP),
    "tiled BigTIFF": (in_bits(RAMP, 16), {"tile": (16, 16), "bigtiff": True}, RAMP),
    "on its side": (in_bits(np.rot90(RAMP), 16), {"extratags": [(274, "H", 1, 6)]}, RAMP),
    "transparent": (in_bits(np.dstack([0 * COLOURS, 1 - RAMP]), 16), {"photometric": "rgb"}, RAMP),
    "float colour": (COLOURS.astype("float32"), {"photometric": "rgb"}, COLOURS),
    "half floats": (RAMP.astype("float16"), {}, RAMP),
    "floats to 255": (255 * RAMP, {}, RAMP),
    "floats to 3": (3 * RAMP, {}, RAMP),
    "signed": (np.rint(3000 * RAMP - 1000).astype("int16"), {}, RAMP),
    "signed bytes": (np.rint(255 * RAMP - 128).astype("int8"), {}, RAMP),
}


@pytest.mark.filterwarnings("ignore:.*are shown as black to white")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_tiff_gives_the_same_picture(tmp_path, form):
    values, options, truth = FORMS[form]
    assert_shows(load_images(write(tmp_path, {"a.tif": tiff(values, **options)})).pixels[0], truth)


def animation(format):
    return encoded(picture(0), format, save_all=True, append_images=[picture(1)], lossless=True)


@pytest.mark.parametrize(
    "name, content, remark, truth",
    [
        ("a.tif", animation("TIFF"), "several pages", np.array(picture(0)) / 255),
        ("a.webp", animation("WEBP"), "several frames", np.array(picture(0)) / 255),
        ("a.tif", tiff(in_bits(np.stack([RAMP] * 5), 16)), "several pages", RAMP),
        ("a.tif", tiff(np.where(RAMP < 0.5, np.nan, RAMP)), "NaN", RAMP * (RAMP >= 0.5)),
        (
            "a.tif",
            tiff(
                in_bits(np.dstack([COLOURS, RAMP, RAMP]), 8).astype("uint8"),
                photometric="minisblack",
                planarconfig=1,
            ),
            "more than three bands",
            COLOURS,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_picture_cannot_hold_is_said(tmp_path, name, content, remark, truth):
    with pytest.warns(UserWarning, match=f"1 of the files, such as '{name}', have .*{remark}"):
        assert_shows(load_images(write(tmp_path, {name: content})).pixels[0], truth)


@pytest.mark.filterwarnings("error")
def test_more_formats_and_a_large_colour_profile(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes().ljust(2**21, b"\0")
    red = Image.new("RGB", (16, 16), "red")
    contents = {
        "a.png": encoded(red, icc_profile=profile),
        "b.jp2": encoded(red, "JPEG2000"),
        "c.mpo": encoded(red, "MPO", save_all=True, append_images=[red]),
        "d.HEIC": HEIC,
        "e.pbm": encoded(Image.fromarray(RAMP > 0.5), "PPM"),
    }
    pixels = load_images(write(tmp_path, contents)).pixels
    assert (pixels[:4].int() - as_tensor(red)).abs().max() <= 3
    assert_shows(pixels[4], RAMP > 0.5)


def test_a_cut_file_and_a_format_to_convert_are_left_out_with_their_reasons(tmp_path):
    contents = {"a.png": png(), "b.tif": tiff(in_bits(RAMP, 16))[:300], "c.NEF": b"raw"}
    with pytest.warns(UserWarning, match="(?s)b.tif.*damaged.*c.NEF.*convert it"):
        assert load_images(write(tmp_path, contents)).paths == ["a.png"]


def test_12_bits_in_a_dataset_are_not_silently_black():
    with pytest.warns(UserWarning, match="nearly black"):
        load_images(torch.utils.data.Subset([Image.fromarray(in_bits(RAMP, 12))], [0]))
