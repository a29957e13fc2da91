import pytest
import torch
from PIL import Image

import stlkit
from stlkit.data import load_scenes
from stlkit.errors import InputError
from stlkit.evaluation import Schedule, average_precision, detect, detection, train_detector
from stlkit.evaluation.detection import c4_detector
from stlkit.networks.encoders import FeatureEncoder

SHORT = Schedule(4, 2, 0.02, (64,), 8)


def test_the_schedule_is_appendix_cs():
    steps = (0, 500, 1000, 17_999, 18_000, 22_000)
    expected = [0.1 / 3, 0.2 / 3, 0.1, 0.1, 0.01, 0.001]
    assert [Schedule().rate(step) for step in steps] == pytest.approx(expected)


def test_a_resnet_is_cut_after_its_fourth_stage():
    encoder = FeatureEncoder("resnet50")
    detector = c4_detector(encoder, 20, (64,), 1).eval()
    assert detector.backbone(torch.rand(1, 3, 64, 64)).shape == (1, 1024, 4, 4)
    assert detector.roi_heads.box_head[0][0][0].conv1.weight.equal(
        encoder.backbone.layer4[0].conv1.weight
    )
    assert set(detector([torch.rand(3, 40, 50)])[0]) == {"boxes", "labels", "scores"}


def test_average_precision_of_known_answers():
    scenes = load_scenes("toys")[1][:4]

    def shifted(share):
        found = [
            {"boxes": s.boxes.clone(), "labels": s.labels, "scores": torch.ones(2)}
            for s in scenes.items
        ]
        for each in found:
            each["boxes"][:, 0::2] += share * (each["boxes"][:, 2:3] - each["boxes"][:, :1])
        return average_precision(found, scenes).tolist()

    assert shifted(0) == pytest.approx([100, 100, 100])
    assert shifted(0.2) == pytest.approx([40, 100, 0])  # an overlap of 2/3
    assert shifted(0.5) == [0, 0, 0]


def test_a_broken_fine_tuning_ends_like_a_whole_one(smoke, tmp_path, monkeypatch):
    run, scenes = smoke(steps=1), load_scenes("toys")[0][:4]
    whole = train_detector(run, scenes, SHORT, progress=False)
    rate = Schedule.rate
    monkeypatch.setenv("STLKIT_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(Schedule, "rate", lambda self, step: rate(self, step) / (step < 2))
    with pytest.raises(ZeroDivisionError):
        train_detector(run, scenes, SHORT, out=tmp_path, progress=False)
    monkeypatch.setattr(Schedule, "rate", lambda self, step: rate(self, step) / (step >= 2))
    resumed = train_detector(run, scenes, SHORT, out=tmp_path, progress=False)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())
    with pytest.raises(InputError, match="holds another run"):
        train_detector(smoke(steps=2), scenes, SHORT, out=tmp_path)


def write_voc(root, name="dog"):
    box = "<bndbox><xmin>1</xmin><ymin>3</ymin><xmax>9</xmax><ymax>8</ymax></bndbox>"
    part = f"<part><name>head</name>{box}</part>"
    for year, lists in {"2007": {"trainval": "a", "test": "b"}, "2012": {"trainval": "a"}}.items():
        home = root / f"VOC{year}"
        for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
            (home / folder).mkdir(parents=True)
        for split, image in lists.items():
            (home / f"ImageSets/Main/{split}.txt").write_text(image)
            Image.new("RGB", (12, 10)).save(home / f"JPEGImages/{image}.jpg")
            thing = f"<object>{part}<name>{name}</name><difficult>1</difficult>{box}</object>"
            (home / f"Annotations/{image}.xml").write_text(f"<annotation>{thing}</annotation>")


def test_voc_joins_both_years_and_tests_on_2007():
    write_voc(stlkit.data.catalogue.official_folder() / "VOCdevkit")
    train, test = load_scenes("voc")
    (scene,) = test.items
    assert len(train) == 2 and scene.pixels().shape == (3, 10, 12)
    assert (scene.boxes.tolist(), scene.difficult.tolist()) == ([[0, 2, 9, 8]], [True])
    assert test.classes[scene.labels[0]] == "dog"


def test_a_strange_class_or_a_missing_file_is_named(tmp_path):
    write_voc(tmp_path, "unicorn")
    with pytest.raises(InputError, match="'unicorn' is not one of VOC's"):
        load_scenes(tmp_path)
    (tmp_path / "VOC2007/JPEGImages/a.jpg").unlink()
    with pytest.raises(InputError, match="a.jpg' is missing"):
        load_scenes(tmp_path)


def test_a_detector_overfits_a_few_real_images(real_data):
    run, few = stlkit.load_run("stl"), load_scenes(real_data("voc_sample"))[0][:4]

    def score(steps):
        detector = train_detector(run, few, Schedule(steps, 4, 0.02, (96,), 32), progress=False)
        return average_precision(detect(detector, few), few)["AP50"]

    assert score(1) < 10 and score(400) > 90


def test_a_large_batch_goes_through_in_parts_and_in_mixed_precision(smoke, monkeypatch):
    run, seen, real = smoke(steps=1), [], detection._loss

    def loss(network, scenes, device):
        seen.append((len(scenes), torch.is_autocast_enabled("cpu")))
        return real(network, scenes, device)

    monkeypatch.setattr(detection, "_loss", loss)
    monkeypatch.setenv("STLKIT_PRECISION", "bf16")
    scenes = load_scenes("toys")[0][:10]
    detector = train_detector(run, scenes, Schedule(1, 10, 0.02, (64,), 8), progress=False)
    assert seen == [(4, True), (4, True), (2, True)]
    assert all(weight.isfinite().all() for weight in detector.parameters())
