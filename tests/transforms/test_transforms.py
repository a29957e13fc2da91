"""Every transformation against torchvision's functional form."""

from itertools import permutations

import pytest
import torch
from scipy.stats import ks_2samp
from torch.testing import assert_close
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as TF

from stlkit import transforms
from stlkit.errors import InputError
from stlkit.transforms import Augmentation, augmentation, operations, table

ADJUST = [TF.adjust_brightness, TF.adjust_contrast, TF.adjust_saturation, TF.adjust_hue]


def close(actual, expected):
    assert_close(actual, expected, atol=5e-5, rtol=0)


def hard_images(count, height=24, width=24):
    """Noise, with the greys, ties and pure colours at which hue is delicate."""
    pixels = torch.rand(count, 3, height, width)
    pixels[:, :, : height // 2] = (pixels[:, :, : height // 2] * 2).round() / 2
    return pixels


def by_torchvision(image, draws, kernel):
    size = image.shape[-1]
    for name, draw in draws.items():
        if name == "crop":
            image = TF.resized_crop(image, *(draw * size).round().int().tolist(), [size, size])
        elif name == "jitter":
            for place in draw[4:].int():
                image = ADJUST[place](image, draw[place].item())
        elif name == "grey" and draw:
            image = TF.rgb_to_grayscale(image, 3)
        elif name == "flip" and draw:
            image = TF.horizontal_flip(image)
        elif name == "blur" and draw:
            image = TF.gaussian_blur(image, [kernel] * 2, [draw.item()] * 2)
    return image


@pytest.fixture(params=["cpu path", "gpu path"])
def both_paths(request, monkeypatch):
    if request.param == "gpu path":
        for module in (augmentation, operations):
            monkeypatch.setattr(module, "can_branch", lambda _: False)


@pytest.mark.parametrize("place, name", list(enumerate(transforms.TYPES[1:])))
def test_colour(place, name):
    values = torch.linspace(-0.5, 0.5, 13) if name == "hue" else torch.linspace(0, 3, 13)
    pixels = hard_images(13)
    expected = [ADJUST[place](image, value.item()) for image, value in zip(pixels, values)]
    close(getattr(transforms, name)(pixels, values), torch.stack(expected))


def test_crop_and_blur_of_oblong_images(both_paths):
    pixels = hard_images(2, 20, 40)
    expected = TF.resized_crop(pixels, 5, 4, 10, 30, [20, 40])
    close(transforms.resized_crop(pixels, [0.25, 0.1, 0.5, 0.75]), expected)
    close(transforms.blur(pixels, 1.5, 7), TF.gaussian_blur(pixels, [7, 7], [1.5, 1.5]))


def test_jitter_in_all_24_orders(both_paths):
    orders = torch.tensor(list(permutations(range(4))))
    draws = torch.cat([torch.tensor([1.4, 0.7, 1.3, -0.09]).expand(24, 4), orders], dim=1)
    image = hard_images(1)
    expected = [by_torchvision(image[0], {"jitter": draw}, 0) for draw in draws]
    close(
        Augmentation(["jitter"]).apply(image.expand(24, -1, -1, -1), {"jitter": draws}),
        torch.stack(expected),
    )


@pytest.mark.parametrize("size, kernel, count", [(32, 3, 64), (96, 9, 41), (224, 23, 8)])
def test_the_whole_chain(both_paths, size, kernel, count):
    pixels, chain = (hard_images(count, size, size) * 255).byte(), Augmentation()
    draws = chain.sample(count, size)
    each = [{name: values[i] for name, values in draws.items()} for i in range(count)]
    expected = [by_torchvision(image / 255, own, kernel) for image, own in zip(pixels, each)]
    views = chain.apply(pixels, draws)
    assert_close(views, torch.stack(expected), atol=3e-4, rtol=0)
    assert views.min() >= 0 and views.max() <= 1


@pytest.mark.parametrize("names", [[name] for name in table.TRANSFORMATIONS] + [None])
def test_draws_replay_exactly_in_any_company_and_leave_the_input_alone(names):
    chain = Augmentation(names) if names else Augmentation()
    pixels, other, draws = hard_images(32), hard_images(32), chain.sample(32, 24)
    original = pixels.clone()
    views = chain.apply(pixels, draws)
    assert torch.equal(pixels, original) and not torch.equal(views, pixels)
    for i in range(32):
        own = {name: values[[i, i]] for name, values in draws.items()}
        assert torch.equal(chain.apply(torch.stack([other[i], pixels[i]]), own)[1], views[i])


def test_an_aligned_pair_shares_crop_jitter_and_grey_only():
    draws = Augmentation().sample(201, 96, aligned=True)
    shared = {name for name, values in draws.items() if torch.equal(values[:-1:2], values[1::2])}
    assert shared == {"crop", "jitter", "grey"}
    assert len(draws["crop"].unique(dim=0)) == 101
    assert {len(values) for values in draws.values()} == {201}


def test_draws_follow_the_papers_distributions():
    draws = Augmentation().sample(4000, 96)
    theirs = [
        RandomResizedCrop.get_params(torch.empty(3, 96, 96), (0.2, 1), (3 / 4, 4 / 3))
        for _ in range(4000)
    ]
    for ours, reference in zip((draws["crop"] * 96).round().T, torch.tensor(theirs).T):
        assert ks_2samp(ours, reference).pvalue > 0.001
    jittered, blurred = draws["jitter"][:, 3] != 0, draws["blur"] > 0
    rates = torch.stack([jittered, draws["grey"], draws["flip"], blurred]).float().mean(1)
    assert rates.tolist() == pytest.approx([0.8, 0.2, 0.5, 0.5], abs=0.03)
    low, high = draws["jitter"][jittered, :4].aminmax(dim=0)
    assert [*low, *high] == pytest.approx([0.6, 0.6, 0.6, -0.1, 1.4, 1.4, 1.4, 0.1], abs=0.005)
    assert list(draws["blur"][blurred].aminmax()) == pytest.approx([0.1, 2], abs=0.01)
    assert len(draws["jitter"][:, 4:].unique(dim=0)) == 24


def test_pairs_carry_the_truth():
    ramp = torch.linspace(0, 1, 24)
    pixels = hard_images(60)
    pixels[:, 0], pixels[:, 1] = ramp[:, None], ramp  # so that a crop reveals its box
    pairs = transforms.sample_pairs(pixels)
    assert pairs.types.unique().tolist() == [0, 1, 2, 3, 4]
    for before, after, kind, intensity in zip(pixels, pairs.after, pairs.types, pairs.intensity):
        if kind == 0:
            sides = (after[:2].amax((1, 2)) - after[:2].amin((1, 2))) * 23 + 1
            close(sides.prod() / 24**2, intensity)
        else:
            close(after, ADJUST[kind - 1](before, intensity.item()))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: Augmentation(["gray"]), "Did you mean 'grey'"),
        (lambda x: Augmentation().apply(x, Augmentation().sample(3, 24)), "need N draws"),
        (lambda x: transforms.hue(x.byte(), 0.1), "pixels / 255"),
        (lambda x: transforms.hue(x, torch.zeros(3)), "for 2 images"),
        (lambda x: transforms.blur(x, 1, 4), "odd"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call(hard_images(2))


@pytest.mark.parametrize("kind", ["saturation", "hue"])
def test_a_change_that_a_grey_image_cannot_show_leaves_no_trace(kind):
    pairs = transforms.sample_pairs(torch.rand(64, 1, 8, 8).repeat(1, 3, 1, 1), types=[kind])
    assert pairs.after.equal(pairs.before)
