"""`equivariance_error` and `stlkit report`: any model, layer by layer."""

import os
import pkgutil
import re
import sys
from collections.abc import Sequence
from typing import Any

import pandas as pd
from torch import Tensor, nn

from stlkit.audit.models import by_name, open_model, reading_for
from stlkit.data import Images
from stlkit.data.described import described
from stlkit.data.images import float_batches, some
from stlkit.data.load import load_as
from stlkit.errors import InputError
from stlkit.evaluation.features import Encoder
from stlkit.evaluation.layer_errors import error_table, has_effect
from stlkit.evaluation.layers import PIXELS, Layers, evenly
from stlkit.evaluation.movements import MOVEMENTS, changes_of, has_strength
from stlkit.networks.backbones import TIMM
from stlkit.report import layer_table
from stlkit.support.console import progress_bar, warn
from stlkit.support.devices import choose_device
from stlkit.support.storage import Output
from stlkit.training.cpu import keeping_freed_memory
from stlkit.transforms import TYPES, operations

_PAGE = Output("A report", dict.fromkeys((".html", ".htm"), b"<title>What these models keep of "))
_SAMPLE, _IMAGES, _FEW_IMAGES = 512, 300, 50
_PROBED = 5  # layers, besides the pixels and the output
_FUNCTION = re.compile(r"[\w.]+:\w+")
_HOW_TO_NAME = "Write package.module:function, for a function without arguments that returns it."


def _with_images(model: Any, data: Any, size: int | None, choices: Any) -> tuple[Encoder, Images]:
    """Any model, and a sample of the images as it reads them."""
    if isinstance(model, str) and not model.startswith(TIMM) and _FUNCTION.fullmatch(model):
        model = _made_by(model)
    if callable(model):
        reading = reading_for(None, choices)
    else:
        model = open_model(model, size)
        size, reading = model.settings.size, reading_for(model, choices)
    images = load_as(data, None, size, reading, sample=_SAMPLE)
    return model, images


def _made_by(name: str) -> Any:
    sys.path.insert(0, "")  # as `python -m` would
    try:
        made = pkgutil.resolve_name(name)
        model = made if isinstance(made, nn.Module) else made()
    except (ImportError, AttributeError, TypeError) as error:
        raise InputError(f"Cannot get a model from {name}: {error}. {_HOW_TO_NAME}") from None
    finally:
        sys.path.remove("")
    if not callable(model):
        raise InputError(f"{name} returned a {type(model).__name__}. {_HOW_TO_NAME}")
    return model.to(choose_device()) if isinstance(model, nn.Module) else model


@keeping_freed_memory()
def equivariance_error(
    model: Any,
    images: Any,
    types: Sequence[Any] = ("rot90", "flip", "shift", "hue"),
    *,
    layers: Sequence[str] | None = None,
    size: int | None = None,
) -> pd.DataFrame:
    """Compare f(g·x) with f(x) and with g·f(x), at the model's output and at its layers.

    Args:
        model: A module or function of float images in [0, 1], which may return feature maps,
            tokens or vectors, or a dict or tuple of them. Or a run, its folder, or ``"timm:NAME"``.
        images: `Images`, or another source. From 64 of them at 224 px to 512 at 64 px are used.
        types: The names of any transformations, such as ``"vertical_flip"`` or ``"blur"``, or
            functions of your own, of the images or of (images, strength) at a strength of 1.
        layers: Names from ``model.named_modules()``. Each call of one gets a row, and so does the
            output. By default these are the calls that make no further call. Of more than 32,
            twelve are measured, evenly spaced, and then all that lead up to each first break.
        size: For a module, in place of the images' size; for a model from timm, of its own.

    Returns:
        A row for each ``layer`` and ``transformation``, with three distances. Their unit is the
        distance between two different images' features, so 0 is exact and 1 is unrelated.
        ``change`` is between f(g·x) and f(x): zero means invariant. ``error`` is between f(g·x)
        and f(x) with its places moved as g moves pixels: zero means equivariant as a convolution
        is to shifts. ``fitted`` is the same after the best linear map of the channels, fitted on
        other images: zero means equivariant with some φ, as a group convolution is. A distance
        is missing where g leaves the images as they are, or where a warning says why.
    """
    changes = changes_of(types)
    model, images = _with_images(model, images, size, {})
    if size not in (None, images.size):
        raise InputError(f"This run sees images at {images.size} px. Leave out size=.")
    return error_table(Layers(model, images, layers), images, changes, sample=layers is None)


@keeping_freed_memory()
def report(
    models: Any,
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    size: int | None = None,
    pairs_per_type: int = 200,
    types: Sequence[Any] | None = None,
    **choices: Any,
) -> pd.DataFrame:
    """`equivariance_error` and `equivariance_report` for the layers and the output of each model.

    Args:
        models: One model, or a list. Here it may also be a module, or
            ``"package.module:function"`` for a function that returns one.
        data: Up to 300 of its training images are used, the same for every model.
        out: An HTML file to write the page to.
        size: For a module, in place of the images' size; for a model from timm, of its own.
        pairs_per_type: More pairs give steadier probes, and take longer.
        types: As for `equivariance_error`. By default the three movements and
            ``transforms.TYPES``. Only those that have a strength are probed.
        **choices: Those of `load_images`, such as ``levels``. By default they are each run's.

    Returns:
        The columns ``model``, ``layer`` and ``transformation``, those of a `Report`, and those of
        `equivariance_error`. A type that leaves the images as they are has no scores.
    """
    if out is not None:
        _PAGE.check(out)
    if types is None:
        types = [*MOVEMENTS, *TYPES]
    elif isinstance(types, str):
        types = [types]
    kinds, data = dict(zip(changes_of(types), types)), described(data, choices)
    opened = {
        name: _with_images(each, data, size, choices) for name, each in by_name(models).items()
    }
    tables, facts = {}, {}
    for name, (model, images) in progress_bar(iterable=opened.items(), desc="models"):
        images = some(images, _IMAGES)
        tables[name], facts[name] = _measured(model, images, kinds, pairs_per_type)
    if len(images) < _FEW_IMAGES:
        warn(f"With only {len(images)} images, the scores may not hold for others like them.")
    table = pd.concat(tables, names=["model"]).droplevel(1).reset_index()
    if out is not None:
        from stlkit.audit.page import report_page  # the plotting libraries are slow to import

        page = report_page(
            table, models=facts, data=images.name, images=len(images), pairs=pairs_per_type
        )
        with _PAGE.open(out) as file:
            file.write(page.encode(errors="backslashreplace"))
    return table


def _wide_blur(images: Tensor, strength: Tensor) -> Tensor:
    """A report probes it up to the strength whose error it gives, which training never reaches."""
    return operations.blur(images, (0.1 + 1.9 * strength) * images.shape[-1] / 32)


def _measured(
    model: Encoder, images: Images, kinds: dict[str, Any], pairs_per_type: int
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """One model's rows of the report, and what its page says about them."""
    layers, changes = Layers(model, images), changes_of(list(kinds.values()))
    table = error_table(layers, images, changes)
    batches = list(float_batches(images, device=layers.device))
    idle = [name for name in kinds if not has_effect(name, changes[name], batches)]
    facts = {"size": images.size, "idle": idle, "notes": layers.notes}
    facts["skipped"] = len(set(layers.inner) - set(table["layer"]))

    probed = [kind for name, kind in kinds.items() if has_strength(kind) and name not in idle]
    if probed:
        probed = [_wide_blur if kind == "blur" else kind for kind in probed]
        scored = set(table.dropna(subset="change")["layer"])
        names = evenly([name for name in layers.inner if name in scored], _PROBED) + layers.final
        probes = layer_table(layers, names, images, pairs_per_type, probed)
        probes = probes.replace({"transformation": {_wide_blur.__name__: "blur"}})
        keys = ["layer", "transformation"]
        rows = pd.concat([probes.loc[probes["layer"] == PIXELS, keys], table[keys]])
        table = rows.merge(probes, "left", keys).merge(table, "left", keys)
    return table, facts
