"""Faster R-CNN with a C4 backbone (Ren et al., 2015), from torchvision's parts."""

from copy import deepcopy
from typing import Any

from torch import nn

from stlkit.networks.encoders import Encoder

_ANCHORS = (32, 64, 128, 256, 512)  # for a short side of 800 px
_ASPECTS = (0.5, 1.0, 2.0)


def c4_detector(encoder: Encoder, classes: int, sides: tuple[int, ...], regions: int) -> Any:
    """The encoder's last stage describes each region; the stages before it see the whole image.

    Args:
        encoder: It is copied.
        classes: Their number, without the background.
        sides: The short sides that training chooses among. Testing uses the last.
        regions: How many regions of an image are trained on.
    """
    from torchvision.models.detection import FasterRCNN, faster_rcnn, rpn
    from torchvision.ops import MultiScaleRoIAlign

    layers = list(deepcopy(encoder.backbone).children())
    is_resnet = not isinstance(encoder.backbone, nn.Sequential)
    cut = -3 if is_resnet else -5  # both end with a pooling and one more layer
    trunk: Any = nn.Sequential(*layers[:cut])
    last_stage = nn.Sequential(*layers[cut:-2])
    first = next(layer for layer in last_stage.modules() if isinstance(layer, nn.Conv2d))
    trunk.out_channels = first.in_channels
    # As in MoCo's protocol, one more batch norm evens out the scale of self-supervised features.
    pooled = (nn.BatchNorm2d(encoder.width), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    anchors = tuple(max(4, side * sides[-1] // 800) for side in _ANCHORS)
    return FasterRCNN(
        trunk,
        min_size=sides,
        max_size=round(sides[-1] * 1333 / 800),
        image_mean=encoder.mean.flatten().tolist(),
        image_std=encoder.std.flatten().tolist(),
        rpn_anchor_generator=rpn.AnchorGenerator((anchors,), (_ASPECTS,)),
        rpn_pre_nms_top_n_train=min(12_000, 24 * regions),
        rpn_pre_nms_top_n_test=min(6_000, 12 * regions),
        rpn_post_nms_top_n_train=min(2_000, 4 * regions),
        rpn_post_nms_top_n_test=min(1_000, 2 * regions),
        box_roi_pool=MultiScaleRoIAlign(["0"], 14 if is_resnet else 4, sampling_ratio=2),
        box_head=nn.Sequential(last_stage, *pooled),
        box_predictor=faster_rcnn.FastRCNNPredictor(encoder.width, classes + 1),
        box_batch_size_per_image=regions,
    )
