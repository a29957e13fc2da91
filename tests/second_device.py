"""A stand-in for a GPU: tensors that claim to be on "meta", and keep real values on the CPU.

It is as strict as CUDA about mixing devices and about NumPy, it has no float64, as Apple's MPS has
none, and it lists whatever would make the host wait. So whole experiments can run on "another
device" where there is none.
"""

import sys
from contextlib import contextmanager

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from stlkit.support import devices

aten = torch.ops.aten
DEVICE, CPU = torch.device("meta"), torch.device("cpu")
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.equal}
waits = []


def _wait(what):
    frame = sys._getframe()
    while frame and frame.f_code is not devices.send.__code__:  # which uses pinned memory
        frame = frame.f_back
    if frame is None:
        waits.append(str(what))


def _refuse_float64(dtype):
    if dtype in (torch.float64, torch.complex128):
        raise TypeError("This device has no float64. Move the tensor to the CPU first.")


class Remote(torch.Tensor):
    def __new__(cls, held):
        _refuse_float64(held.dtype)
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )
        tensor.held = held
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _dispatch(function, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __repr__(self):
        return f"Remote({self.held})"


def _dispatch(function, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    was_remote = any(isinstance(tensor, Remote) for tensor in tensors)
    asked = kwargs.get("device")
    is_remote = was_remote if asked is None else asked == DEVICE
    if not (was_remote or is_remote):
        return function(*args, **kwargs)

    _refuse_float64(kwargs.get("dtype"))  # even on the way to the CPU
    kind = function.overloadpacket
    on_host = any(not isinstance(tensor, Remote) and tensor.ndim for tensor in tensors)
    may_mix = kind is aten.copy_ or (kind in _INDEXING and isinstance(args[0], Remote))
    if kind in _INDEXING and len(args) > 2 and args[2].ndim and not isinstance(args[2], Remote):
        may_mix = False
    if was_remote and on_host and not may_mix:
        raise RuntimeError(f"{function} expected all tensors to be on the same device")
    is_masked = kind is aten.index and any(i is not None and i.dtype == torch.bool for i in args[1])
    is_copy = kind is aten._to_copy and was_remote != is_remote
    if (was_remote and on_host) or kind in _READING or is_masked or is_copy:
        _wait(function)

    plain_args, plain_kwargs = tree_map_only(Remote, lambda tensor: tensor.held, (args, kwargs))
    if asked is not None:
        plain_kwargs["device"] = CPU
    result = function(*plain_args, **plain_kwargs)
    if kind is aten.copy_:
        return args[0]
    if not is_remote:
        return result
    result = tree_map_only(torch.Tensor, Remote, result)
    return return_and_correct_aliasing(function, args, kwargs, result)


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _dispatch(function, args, kwargs or {})


class _PythonValues(TorchFunctionMode):
    """On "meta", PyTorch would drop values that come from Python before any operation sees them."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_made = function in (torch.tensor, torch.as_tensor)
        if is_made and str(kwargs.get("device")) == "meta" and not torch.is_tensor(args[0]):
            return function(*args, **dict(kwargs, device=CPU)).to(DEVICE)
        is_indexed = function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__)
        if is_indexed and isinstance(args[0], Remote):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = [torch.tensor(i) if isinstance(i, list | np.ndarray) else i for i in index]
            args = (args[0], tuple(index), *args[2:])
        return function(*args, **kwargs)


def preferring_it(choose_device):
    return lambda name=None: DEVICE if name is None or str(name) == "meta" else choose_device(name)


@contextmanager
def operations():
    with _PythonValues(), _Operations():
        yield


@contextmanager
def second_device(monkeypatch):
    """Within this, it is the device that stlkit picks by itself."""
    real = devices.choose_device
    for module in list(sys.modules.values()):
        if module.__name__.startswith("stlkit") and vars(module).get("choose_device") is real:
            monkeypatch.setattr(module, "choose_device", preferring_it(real))
    waits.clear()
    with operations():
        yield waits
