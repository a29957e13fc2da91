"""A model's layers. A layer is one call of one of its modules, in the order of the calls."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stlkit.data import Images
from stlkit.errors import InputError, unknown
from stlkit.evaluation.features import Encoder, device_of, dtype_of
from stlkit.networks.backbones import unwrapped
from stlkit.networks.modes import evaluating
from stlkit.support.console import warn
from stlkit.training import Run
from stlkit.transforms import grey

OUTPUT, PIXELS = "output", "pixels"
LEAST_IMAGES = 4


class Layers:
    """The layers of a model, as a trial on noise finds them.

    Attributes:
        inner: The calls of the `chosen` modules. By default, those that make no further call.
        final: The model's output, or each entry of it.
        shapes: Of every layer that can be read, for one image.
        notes: What the reader was warned of.
    """

    def __init__(self, model: Encoder, images: Images, chosen: Sequence[str] | None = None) -> None:
        self.network = model.model.encoder if isinstance(model, Run) else _bare(model)
        self.modules = _named_modules(model)
        self.device, self.dtype = device_of(model), dtype_of(self.network) or torch.float32
        self.notes: list[str] = []
        # Five images, since the first axis of anything but a batch is rarely five long.
        shape = (5, 3, images.size, images.size)
        self.noise = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(self.device)
        self.is_grey = False
        self._choose_channels(images)
        self.shapes: dict[str, torch.Size] = {}
        self.inner: list[str] = []
        self.final: list[str] = []
        self._find_layers([chosen] if isinstance(chosen, str) else chosen)
        self._require_no_sampling()

    def note(self, message: str) -> None:
        self.notes.append(message)
        warn(message)

    def read(
        self,
        pixels: Tensor,
        names: Collection[str],
        keep: Callable[[str, Tensor], Any] = lambda name, output: output,
    ) -> dict[str, Any]:
        """What `keep` makes of these layers' outputs. It runs at once, so that few are held."""
        found = {}

        def visit(call: str, module: nn.Module | None, output: Any) -> None:
            for name, tensor in _entries(call, output, len(pixels)):
                if name in names:  # a copy, since the next layer may work in place
                    found[name] = keep(name, tensor.to(torch.float32, copy=True))

        self._run(pixels, visit)
        if missing := [name for name in names if name not in found]:
            raise InputError(
                f"The model gives {missing[0]} for some images and not for others. Choose layers "
                "that it always calls with the whole batch, with layers=[...]."
            )
        return found

    def _run(self, pixels: Tensor, visit: Callable[[str, nn.Module | None, Any], None]) -> None:
        """Call the model, and `visit` after each call of a module and with the output."""
        counts: Counter[str] = Counter()

        def hook(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
            counts[name] += 1
            visit(name if counts[name] == 1 else f"{name}, call {counts[name]}", module, output)

        pixels = grey(pixels)[:, :1] if self.is_grey else pixels
        inputs = pixels.to(self.device, self.dtype, copy=True)
        if field_type := getattr(self.network, "in_type", None):  # a module of e2cnn's or escnn's
            library = sys.modules[type(field_type).__module__.rpartition(".")[0]]
            inputs = library.GeometricTensor(inputs, field_type)
        with evaluating(self.network), ExitStack() as hooks:
            for name, module in self.modules.items():
                hooks.enter_context(module.register_forward_hook(partial(hook, name)))
            visit(OUTPUT, None, self.network(inputs))

    def _choose_channels(self, images: Images) -> None:
        """A model that fails on three channels gets one."""
        errors = []
        for self.is_grey in (False, True):
            try:
                self.read(self.noise, [])
                break
            except Exception as error:
                errors.append(error)
        else:
            raise InputError(
                f"The model fails on images (N, 3, {images.size}, {images.size}), and on one "
                f"channel too: {errors[0]!r}\nIf it needs another size, pass size=."
            ) from errors[0]
        if self.is_grey and not images.pixels[:, 0].equal(images.pixels[:, 1]):
            self.note("The model takes one channel, so it gets these images in grey.")

    def _find_layers(self, chosen: Sequence[str] | None) -> None:
        readable: list[nn.Module] = []
        unreadable, known = [], [OUTPUT]

        def visit(call: str, module: nn.Module | None, output: Any) -> None:
            entries = dict(_entries(call, output, len(self.noise)))
            self.shapes.update({name: tensor.shape[1:] for name, tensor in entries.items()})
            if module is None:
                self.final += entries
                return
            module_name = call.partition(", call ")[0]
            known.extend([module_name, call, *entries])
            if chosen is None:  # a module's call ends just after those of its parts
                is_wanted = not readable or readable[-1] not in [*module.modules()][1:]
            else:
                is_wanted = module_name in chosen or call in chosen
            self.inner += [name for name in entries if is_wanted or name in (chosen or ())]
            if entries:
                readable.append(module)
            elif is_wanted:
                unreadable.append(call)

        self._run(self.noise, visit)
        for name in chosen or ():
            if name not in known and name not in self.final:
                raise unknown("layer", name, list(dict.fromkeys(known)))
        if not self.final:
            raise InputError(
                "The model must return a tensor with a row for each image, or a dict or tuple of "
                "those. Wrap it in a module that does."
            )
        if unreadable:
            self.note(f"Left out {listed(unreadable)}: no tensor there has a row for each image.")

    def _require_no_sampling(self) -> None:
        once, again = (self.read(self.noise, self.final) for _ in range(2))
        if any((once[name] - again[name]).norm() > 1e-3 * once[name].norm() for name in once):
            raise InputError(
                "The model gives random outputs: two calls on the same images differ. If it "
                "samples, as a VAE does, return the mean."
            )


def _bare(model: Any) -> Any:
    return unwrapped(getattr(model, "_orig_mod", model))  # torch.compile keeps it there


def _named_modules(model: Any) -> dict[str, nn.Module]:
    body = _bare(model.model.encoder.backbone if isinstance(model, Run) else model)
    if not isinstance(body, nn.Module):
        return {}
    modules = {}
    for name, module in body.named_modules():
        if not name or isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
            continue
        if name in (OUTPUT, PIXELS):  # the tables have rows of those names
            name = f"model.{name}"
        elif isinstance(model, Run) and name.isdigit():
            name = f"layer {int(name) + 1}"
        modules[name] = module
    return modules


def _entries(name: str, output: Any, count: int) -> Iterator[tuple[str, Tensor]]:
    """The tensors in an output that have a row for each of `count` images."""
    output = getattr(output, "tensor", output)  # equivariant libraries pass it with its type
    if isinstance(output, Mapping | tuple | list):
        for key, entry in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from _entries(f"{name}[{key!r}]", entry, count)
    elif isinstance(output, Tensor) and output.shape[:1] == (count,):
        yield name, torch.view_as_real(output).movedim(-1, 1) if output.is_complex() else output


def evenly(names: list[str], count: int) -> list[str]:
    """Up to `count` of them, from the first to the last."""
    places = np.linspace(0, len(names) - 1, min(count, len(names))).round().astype(int)
    return [names[place] for place in places]


def listed(names: Collection[str]) -> str:
    first = "; ".join([*names][:4])
    return first if len(names) <= 4 else f"{first} and {len(names) - 4} more"
