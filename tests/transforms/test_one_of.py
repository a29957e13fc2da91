"""The 13 studied transformations, against torchvision and against their stated ranges."""

import pytest
import torch
from torch.testing import assert_close
from torchvision.transforms.v2 import functional as tv

from stlkit.errors import InputError
from stlkit.transforms import STUDIED, OneOf


def pixels_of(box):
    return (box * 32).round().long().tolist()


REFERENCES = {
    "horizontal_flip": (lambda x, _: tv.horizontal_flip(x), None),
    "vertical_flip": (lambda x, _: tv.vertical_flip(x), None),
    "low_contrast": (lambda x, p: tv.adjust_contrast(x, float(p)), (0.3, 0.8)),
    "high_contrast": (lambda x, p: tv.adjust_contrast(x, float(p)), (1.8, 3)),
    "low_brightness": (lambda x, p: tv.adjust_brightness(x, float(p)), (0.2, 0.6)),
    "high_brightness": (lambda x, p: tv.adjust_brightness(x, float(p)), (1.4, 1.8)),
    "high_saturation": (lambda x, p: tv.adjust_saturation(x, float(p)), (1.8, 3)),
    "hue": (lambda x, p: tv.adjust_hue(x, float(p)), (0.2, 0.5)),
    "grey": (lambda x, _: tv.rgb_to_grayscale(x, 3), None),
    "blur": (lambda x, _: tv.gaussian_blur(x, 5, 1.0), None),
    "crop": (lambda x, p: tv.resized_crop(x, *pixels_of(p), [32, 32], antialias=False), (0.5, 1)),
    "erase": (lambda x, p: tv.erase(x, *pixels_of(p), torch.tensor(0)), (0.02, 0.33)),
    "rotation": (lambda x, p: tv.rotate(x, float(p), fill=[1.0]), (0, 40)),
}


@pytest.mark.parametrize("name", STUDIED)
def test_each_equals_torchvisions_and_spans_its_range(photos, name):
    (reference, bounds), one, x = REFERENCES[name], OneOf([name]), photos.pixels[::40] / 255
    draws, before = one.sample(len(x), 32), x.clone()
    expected = torch.stack([reference(image, p) for image, p in zip(x, draws[name])])
    differing = (one.apply(x, draws) - expected).abs() > 2e-4
    assert differing.float().mean() <= (1e-3 if name == "rotation" else 0)  # ties in rounding
    assert torch.equal(x, before)
    if bounds:
        drawn = one.sample(3000, 640)[name]
        amount = drawn[:, 2] * drawn[:, 3] if drawn.ndim == 2 else drawn.abs()
        assert (amount.min(), amount.max()) == pytest.approx(bounds, abs=0.03 * bounds[1])
        assert (drawn.min() < 0) == (name in ("hue", "rotation"))


def test_each_image_gets_exactly_one_of_them(photos):
    one, x = OneOf(["grey", "vertical_flip", "horizontal_flip"]), photos.pixels / 255
    draws = one.sample(len(x), 32)
    outcomes = torch.stack([tv.rgb_to_grayscale(x, 3), x.flip(2), x.flip(3)])
    assert_close(one.apply(photos.pixels, draws), outcomes[draws["choice"], range(len(x))])
    assert (draws["choice"].bincount() / len(x)).tolist() == pytest.approx([1 / 3] * 3, abs=0.06)


def test_the_simsiam_chain_is_torchvisions_with_its_own_chances(photos):
    one, x = OneOf(["simsiam"]), photos.pixels[::10] / 255
    draws = one.sample(len(x), 32)
    adjust = [tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue]
    for image, view, row in zip(x, one.apply(x, draws), draws["simsiam"]):
        image = REFERENCES["crop"][0](image, row[:4])
        image = image.flip(2) if row[12] else image
        for stage in row[8:12].long():
            image = adjust[stage](image, float(row[4 + stage]))
        image = tv.rgb_to_grayscale(image, 3) if row[13] else image
        image = tv.gaussian_blur(image, 3, float(row[14])) if row[14] else image
        assert_close(view, image, atol=1e-3, rtol=0)
    shares = (one.sample(4000, 32)["simsiam"][:, [7, 12, 13, 14]] != 0).float().mean(0)
    assert shares.tolist() == pytest.approx([0.3, 0.5, 0.2, 0.2], abs=0.03)


@pytest.mark.parametrize("names", [["contrasts"], [], ["blur", "blur"]])
def test_bad_names_are_refused(names):
    with pytest.raises(InputError, match="low_contrast|each once"):
        OneOf(names)
