"""What three well-known pretrained networks keep, layer by layer."""

import numpy as np

from stlkit.audit.layers import layer_table
from stlkit.book.experiments.experiment import Experiment, Metrics, Model, Record, Score, Subject
from stlkit.book.experiments.job import Job
from stlkit.console import note
from stlkit.data import Images
from stlkit.results import scores_table

_SIZE = 224  # DINOv2's own 518 would cost seven times as much
_IMAGES, _PAIRS_PER_TYPE = 200, 120
_NETWORKS = {
    "ResNet-18, supervised": "resnet18.a1_in1k",
    "ViT-S/16, supervised": "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "ViT-S/14, DINOv2": "vit_small_patch14_dinov2.lvd142m",
}


def _a_few(job: Job, images: Images, test: Images) -> tuple[Images, Images]:
    some = test[np.random.default_rng(0).permutation(len(test))[:_IMAGES]]
    return some, some  # nothing is trained


def _layers(subject: Subject) -> Metrics:
    if subject.is_rehearsal:
        return {"layers": len(subject.run.encode(subject.test[:2]))}
    return {"layers": layer_table(subject.run, subject.test, _PAIRS_PER_TYPE).to_dict("records")}


def _show(job: Job, records: list[Record]) -> None:
    table = scores_table(records, "layers")
    strengths = table.pivot_table("strength", ["model", "layer"], "transformation", sort=False)
    note(f"\nSpearman's ρ of each strength, on {job.data_name}:\n{strengths.round(2).to_string()}")


def _as_it_comes(label: str, name: str) -> Model:
    settings = {"encoder": f"timm:{name}", "pretrained": True, "size": _SIZE, "steps": 0}
    return Model(label, "simclr", {**settings, "batch_size": 4})


EXPERIMENTS = {
    "depth": Experiment(
        "depth",
        "depth",
        [_as_it_comes(label, name) for label, name in _NETWORKS.items()],
        [Score("layers", _layers)],
        _show,
        ("photos", "imagenette_subset"),
        select=_a_few,
    )
}
