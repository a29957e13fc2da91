"""The preset "group" obeys the laws of an action, whatever its weights."""

import pytest
import torch
from torch.testing import assert_close

import stlkit
from stlkit.errors import InputError


def trained(photos, **overrides):
    keywords = {"profile": "smoke", "preset": "group", "progress": False, "steps": 3}
    return stlkit.train("stl", photos[:64], **keywords | overrides)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"code_form": "difference"},
        {"action": "cayley"},
        {"equivariant_share": 0, "filter_energies": False},
    ],
    ids=str,
)
def test_no_change_is_the_identity_and_the_way_back_is_the_inverse(photos, overrides):
    run, a, b = trained(photos, **overrides), photos[:8], photos[8:16]
    y = run.encode(photos[16:24])
    assert_close(run.apply_transformation(run.encode_transformation(a, a), y), y)
    there, back = run.encode_transformation(a, b), run.encode_transformation(b, a)
    assert_close(back, -there)
    far = 1 / there.norm(dim=1, keepdim=True)  # three steps leave the codes small
    moved = run.apply_transformation(far * there, y)
    assert (moved - y).norm() > 0.1
    assert_close(run.apply_transformation(far * back, moved), y, atol=1e-4, rtol=1e-4)


def test_two_moves_are_one_by_the_sum_of_their_codes(photos):
    run = trained(photos)
    y, move = run.encode(photos[:8]), run.apply_transformation
    u, v = torch.randn(2, 8, run.settings.code_layers[-1])
    assert_close(move(v, move(u, y)), move(u + v, y), atol=1e-4, rtol=1e-4)
    still = y.shape[1] - run.model.encoder.moved
    assert torch.equal(move(u, y)[:, :still], y[:, :still])


def test_differences_of_coordinates_add_up_along_a_path(photos):
    code = trained(photos, code_form="difference").encode_transformation
    a, b, c = photos[:8], photos[8:16], photos[16:24]
    assert_close(code(a, b) + code(b, c), code(a, c))


def test_a_run_is_stored_and_exported_with_its_equivariant_part(photos, tmp_path):
    run, pixels = trained(photos, out=tmp_path / "run"), photos.pixels[:3] / 255
    assert torch.equal(stlkit.load_run(tmp_path / "run").encode(pixels), run.encode(pixels))
    exported = torch.export.load(run.export(tmp_path / "encoder.pt2")).module()
    assert_close(exported(pixels), run.encode(pixels), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "overrides, message",
    [
        ({"preset": None, "shift_share": 0.5}, "Pass preset='group' too"),
        ({"base": "byol"}, "usual base"),
        ({"phi_rank": 4}, "do not combine"),
        ({"equivariant_share": 0}, "filter_energies=False too"),
    ],
)
def test_settings_that_would_have_no_effect_are_refused(photos, overrides, message):
    with pytest.raises(InputError, match=message):
        trained(photos, **overrides)


def test_plain_stl_takes_the_choice_loss_beside_its_own(smoke):
    run = smoke(choice_weight=2, steps=2)
    terms = run.history.iloc[0]
    total = terms["inv"] + terms["equi"] + 0.2 * terms["trans"] + 2 * terms["choice"]
    assert terms["loss"] == pytest.approx(total, rel=1e-4)

    model = run.model.cpu().eval()
    codes, features = torch.randn(4, 3, model.phi.widths[0]), torch.randn(4, model.encoder.width)
    one_by_one = [model.g_equi(model.phi(each, features)) for each in codes.unbind(1)]
    together = model.predict_by_each(codes, features)
    assert torch.allclose(together, torch.stack(one_by_one, dim=1), atol=1e-4)
