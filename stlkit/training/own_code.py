"""Digests of a reader's own code, by which a folder tells the same code from an edited one.

A function is its instructions, and the values and other functions of the reader's that it refers
to. A module is its classes, its attributes and its initial weights. Whatever belongs to a library
counts by its name alone. Nothing is executed, and no digest can be turned back into code.
"""

import ast
import hashlib
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...), torch.dtype)
_OF_EVERY_MODULE = vars(nn.Module()).keys()


class Digests:
    """Walks through `objects`, which may be classes, functions and modules.

    Attributes:
        compiled: A digest for each of the reader's classes and functions, by name. It is of the
            bytecode, which is what runs even if the file has been edited since its import.
        written: The same of the source text, which another version of Python reads alike.
        tensors: The size and a random projection of each float tensor. Another processor may
            round initial weights differently, so these are kept as numbers and not as digests.
    """

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self.compiled: dict[str, str] = {}
        self.written: dict[str, str] = {}
        self.tensors: list[tuple[float, float]] = []
        self._met: dict[int, tuple[int, Any]] = {}  # holding each keeps its id from being reused
        code = [each for each in objects.values() if not isinstance(each, nn.Module)]
        self._packages = {_package_of(each.__module__) for each in code}
        for name, each in objects.items():
            self._enter(name, self._describe(each))

    def _enter(self, name: str, description: Any, function: FunctionType | None = None) -> str:
        while name in self.compiled:  # as with two lambdas
            name += "'"
        compiled = _instructions(function.__code__) if function else None
        written = _source(function.__code__) if function else None
        self.compiled[name] = _digest((description, compiled))
        self.written[name] = _digest((description, written))
        return name

    def _describe(self, value: Any) -> Any:
        """Plain values in nested lists, which are equal for equal things."""
        if type(value) in _PLAIN:
            return value
        if isinstance(value, torch.device):  # where a run trains is no part of it
            return "a device"
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, list | tuple):
            return [self._describe(each) for each in value]
        if id(value) in self._met:
            return f"object {self._met[id(value)][0]}"
        self._met[id(value)] = len(self._met), value
        return self._describe_object(value)

    def _describe_object(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, nn.Module):
            return self._describe_module(value)
        if isinstance(value, Tensor | np.ndarray):
            return self._describe_array(value)
        if isinstance(value, Mapping):
            return self._describe(list(value.items()))
        if isinstance(value, set | frozenset):
            return self._describe(sorted(value, key=repr))
        if isinstance(value, property):
            return self._describe([value.fget, value.fset])
        if hasattr(value, "__wrapped__"):  # such as a static method, or a cached function
            return self._describe(value.__wrapped__)
        # What pickle would store. It raises for what has no such form, such as an open file.
        parts = value.__reduce_ex__(4)
        if isinstance(parts, str):
            return parts
        return self._describe([list(p) if isinstance(p, Iterator) else p for p in parts])

    def _describe_class(self, kind: type) -> str:
        if not self._is_the_readers(kind.__module__):
            return kind.__qualname__
        members = {
            name: member
            for name, member in vars(kind).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        return self._enter(kind.__name__, self._describe([kind.__bases__, members]))

    def _describe_function(self, function: FunctionType) -> Any:
        if not self._is_the_readers(function.__globals__.get("__name__")):
            return [function.__qualname__, self._describe(getattr(function, "__wrapped__", None))]
        names = _names_in(function.__code__)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        referred = [*cells, *self._named_in(function.__globals__, names)]
        description = self._describe([function.__defaults__, function.__kwdefaults__, referred])
        name = function.__qualname__.rpartition("<locals>.")[2]
        return self._enter(name, description, function)

    def _named_in(self, namespace: dict[str, Any], names: set[str]) -> Iterator[Any]:
        """The values that have these names, also in the reader's modules, as `config.RATE` is."""
        for name in sorted(names & namespace.keys()):
            yield (value := namespace[name])
            if isinstance(value, ModuleType) and self._is_the_readers(value.__name__):
                yield from self._named_in(vars(value), names - {name})

    def _describe_module(self, module: nn.Module) -> Any:
        attributes = {n: value for n, value in vars(module).items() if n not in _OF_EVERY_MODULE}
        if not self._is_the_readers(type(module).__module__):  # a library's others may be caches
            attributes = {n: value for n, value in attributes.items() if _is_a_setting(n, value)}
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        parts = [module._modules, module._parameters, module._buffers]
        return self._describe([type(module), attributes, hooks, parts])

    def _describe_array(self, array: Tensor | np.ndarray) -> Any:
        is_trained = isinstance(array, Tensor) and array.requires_grad
        if isinstance(array, Tensor):
            array = array.detach().cpu().to_dense()
            array = (array.float() if array.is_floating_point() else array).numpy()
        if array.dtype.kind in "OU":
            return self._describe(array.tolist())
        if array.dtype.kind != "f":
            return [array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        values = np.nan_to_num(array.ravel(), posinf=1e9, neginf=-1e9).astype(np.float64)
        signs = 2 * np.random.RandomState(0).randint(2, size=len(values), dtype=np.int8) - 1
        self.tensors.append((float(np.linalg.norm(values)), float(values @ signs)))
        return [array.shape, is_trained]

    def _is_the_readers(self, module_name: str | None) -> bool:
        package = _package_of(module_name)
        if package in ("stlkit", "torch", "torchvision", *sys.stdlib_module_names):
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        is_installed = file.startswith(sysconfig.get_path("purelib")) or "-packages" in file
        return package in self._packages or package == "__main__" or not is_installed


def _package_of(module_name: str | None) -> str:
    return (module_name or "__main__").partition(".")[0]


def _is_a_setting(name: str, value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(_is_a_setting(name, each) for each in value)
    return not name.startswith("_") and isinstance(value, (*_PLAIN, FunctionType))


def _digest(description: Any) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()[:16]


def _names_in(code: CodeType) -> set[str]:
    """The global names that it reads, and its attributes' names, also in its inner functions."""
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return set(code.co_names).union(*inner)


def _instructions(code: Any) -> Any:
    """Without line numbers, so that a comment changes nothing."""
    if isinstance(code, frozenset):  # its order differs from process to process
        return sorted(map(ascii, code))
    if not isinstance(code, CodeType):
        return code
    return [code.co_code, code.co_names, [_instructions(each) for each in code.co_consts]]


def _source(code: CodeType) -> Any:
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
    except (OSError, SyntaxError):  # as under `python -c`
        return _instructions(code)
