"""The cheap rivals of our models, on inputs whose answers are known."""

import numpy as np
import pandas as pd
import torch

import stlkit
from stlbook.experiments.abcd_scores import _in_one_gallery
from stlbook.experiments.colour_and_place import colour_histogram, placed
from stlbook.experiments.no_training import baseline_codes, whitened
from stlkit.evaluation import ContentCodes, retrieve


def codes_of(vectors, domains, poses):
    rows = [(f"object {domain}", pose) for domain in range(domains) for pose in range(poses)]
    names, content = zip(*rows)
    factors = pd.DataFrame({"pose": content})
    return ContentCodes(vectors, np.array(names), factors, np.ones(len(rows), bool))


def test_centring_finds_the_poses_that_each_objects_own_pattern_hides():
    generator = torch.Generator().manual_seed(0)
    poses = torch.rand(1, 6, 3, 16, 16, generator=generator)
    objects = torch.rand(4, 1, 3, 16, 16, generator=generator)
    pixels = (0.02 * poses + objects).flatten(0, 1)
    found = dict(baseline_codes(codes_of(pixels.flatten(1), 4, 6), pixels, pretrained=False))
    assert retrieve(found["pixels, centred"]).top1 == retrieve(found["pixels, whitened"]).top1 == 1
    assert retrieve(found["pixels"]).top1 < 0.9


def test_whitening_evens_out_the_directions():
    rows = torch.randn(50, 2, generator=torch.Generator().manual_seed(0)) * torch.tensor([10, 1])
    before, after = (each.std(0) for each in (rows, whitened(rows)))
    assert before[0] / before[1] > 2 * after[0] / after[1]


def test_in_one_gallery_one_like_object_is_enough_and_ones_own_does_not_count():
    aligned, turned = torch.eye(3), 0.9 * torch.eye(3).roll(1, 0)
    codes = codes_of(torch.cat([aligned, aligned, turned]), 3, 3)
    assert (_in_one_gallery(codes), retrieve(codes).top1) == (2 / 3, 1 / 3)


def test_a_histogram_counts_each_pixel_in_the_cell_of_its_colour():
    pixels = torch.zeros(1, 3, 2, 2)
    pixels[0, 0, 0, 0] = 1  # one red pixel among black ones
    shares = colour_histogram(pixels)[0].square()
    assert (
        torch.allclose(shares[[0, 48]], torch.tensor([0.75, 0.25])) and shares.count_nonzero() == 2
    )


def test_the_label_of_a_placed_picture_is_where_it_lies():
    pixels = torch.zeros(40, 3, 32, 32, dtype=torch.uint8)
    pixels[:20] = 255  # each white picture lands on a black one
    task = placed(stlkit.Images(pixels))
    for picture, place in zip(task.pixels[:20], task.labels.tolist()):
        assert picture[0].nonzero()[0].tolist() == [8 * (place // 3), 8 * (place % 3)]
