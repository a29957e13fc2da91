"""Digests of a reader's own code, by which a folder tells the same code from an edited one.

A function is its instructions, and the values and other functions of the reader's that it refers
to. A module is its classes, its attributes and its initial weights. Whatever belongs to a library
counts by its name alone. No digest can be turned back into code.
"""

import ast
import dis
import hashlib
import inspect
import sys
import sysconfig
import textwrap
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from itertools import chain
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
        self._mentioned: set[str] = set()  # the names and texts in the reader's functions
        self._command_lines: list[Namespace] = []
        code = [each for each in objects.values() if not isinstance(each, nn.Module)]
        self._packages = {_package_of(each.__module__) for each in code}
        for name, each in objects.items():
            self._enter(name, self._describe(each))
        for arguments in self._command_lines:  # only now is all the code known that may read them
            reads_all = self._mentioned & {"vars", "__dict__"}
            used = {n: v for n, v in vars(arguments).items() if reads_all or n in self._mentioned}
            self._describe_named(used, set())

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
        if isinstance(value, Namespace):  # a flag that the code never reads is no part of it
            self._command_lines.append(value)
            return "a command line"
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
        steps = _steps_of(function.__code__)
        self._mentioned |= {step.argval for step in steps if isinstance(step.argval, str)}
        read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        values = {name: function.__globals__[name] for name in read & function.__globals__.keys()}
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        values |= dict(zip(function.__code__.co_freevars, cells))
        values |= _imported_in(steps, function.__globals__.get("__package__"))
        attributes = {step.argval for step in steps if step.opcode in dis.hasname}
        referred = self._describe_named(values, attributes)
        defaults = self._describe([function.__defaults__, function.__kwdefaults__])
        name = function.__qualname__.rpartition("<locals>.")[2]
        return self._enter(name, [defaults, referred], function)

    def _describe_named(self, values: dict[str, Any], attributes: set[str]) -> list[Any]:
        """Of a module of the reader's, only the `attributes` count, as in `config.RATE`."""
        descriptions: list[Any] = []
        for name, value in sorted(values.items()):
            if isinstance(value, ModuleType) and self._is_the_readers(value.__name__):
                used = {key: vars(value)[key] for key in attributes & vars(value).keys()}
                descriptions.append(self._describe_named(used, attributes - {name}))
            elif isinstance(value, ModuleType | FunctionType | type):
                descriptions.append(self._describe(value))
            else:  # an entry of its own, so that a refusal can name it
                descriptions.append(self._enter(name, self._describe(value)))
        return descriptions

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


def _steps_of(code: CodeType) -> list[dis.Instruction]:
    """Its instructions, and those of its inner functions."""
    inner = [_steps_of(each) for each in code.co_consts if isinstance(each, CodeType)]
    return [*dis.get_instructions(code), *chain(*inner)]


def _imported_in(steps: list[dis.Instruction], package: str | None) -> dict[str, ModuleType]:
    """The modules that a function imports for itself. Two steps earlier it counts the dots."""
    modules = {}
    for dots, step in zip(steps, steps[2:]):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                modules[step.argval] = import_module("." * dots.argval + step.argval, package)
    return modules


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
