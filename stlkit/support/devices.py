"""Where code runs, at which precision, and with which random numbers."""

import os
import platform
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Generator, Tensor

from stlkit.errors import InputError, unknown
from stlkit.support.console import counted, warn

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The device of that name. By default it is the best one that PyTorch can use."""
    name = name or os.environ.get("STLKIT_DEVICE")
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    kinds = [kind for kind in available if available[kind]]
    try:
        device = torch.device(name or kinds[0])
    except RuntimeError:
        raise unknown("device", name, kinds) from None
    if device.type not in kinds:
        raise InputError(f"PyTorch finds no {device.type} device. Use one of: {', '.join(kinds)}.")
    if device.type != "cuda":
        return device

    gpu = _numbered(device)
    if _has_kernels(gpu):
        return gpu
    problem = (
        f"This build of PyTorch has no code for the {torch.cuda.get_device_name(gpu)}. "
        "https://pytorch.org/get-started/locally/ lists the other builds."
    )
    if name:
        raise InputError(f"{problem} Install one that has, or use the device 'cpu'.")
    _warn_once(f"{problem} Going on with the CPU.")
    return torch.device("cpu")


_warn_once = cache(warn)


def _numbered(gpu: torch.device) -> torch.device:
    index = int(os.environ.get("LOCAL_RANK", 0)) if gpu.index is None else gpu.index
    if index >= torch.cuda.device_count():
        raise InputError(
            f"There is no GPU number {index} among the {torch.cuda.device_count()} here. "
            "Start at most one process per GPU."
        )
    return torch.device("cuda", index)


def _has_kernels(gpu: torch.device) -> bool:
    """PyTorch calls any card available, even one for which it was not compiled.

    Code for sm_80 runs on compute capability 8.0 to 8.9, and code for compute_80 on any from 8.0.
    """
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not targets:  # a build for AMD's cards
        return True
    card = torch.cuda.get_device_capability(gpu)
    return any(
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in targets
    )


def has_native_bf16(device: torch.device) -> bool:
    # Not is_bf16_supported(): a T4 says yes, and then emulates it slowly.
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def choose_precision(device: torch.device, name: str | None = None) -> str:
    name = name or os.environ.get("STLKIT_PRECISION")
    if name:
        if name not in PRECISIONS:
            raise unknown("precision", name, PRECISIONS)
        return name
    if has_native_bf16(device):
        return "bf16"
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 7
    return "fp16" if has_tensor_cores else "fp32"


def describe_hardware(device: torch.device, precision: str = "fp32") -> str:
    if precision != "fp32":
        return f"{describe_hardware(device)}, {precision}"
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = _processor()
    if device.type == "mps":
        return f"{name}, MPS"
    return f"{name}, {counted(torch.get_num_threads(), 'thread')}"


def _processor() -> str:
    with suppress(OSError):  # only Linux has this file
        if model := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return model[1].strip()
    return platform.processor() or platform.machine()


def memory_format(device: torch.device) -> torch.memory_format:
    """Convolutions are fastest with the channels last.

    On MPS, batch norm's backward pass is reported wrong in that layout (pytorch/pytorch 175189).
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def laid_out(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=memory_format(maps.device))


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(_amp_kind(device), PRECISIONS[precision], enabled=precision != "fp32")


def loss_scaler(device: torch.device, precision: str, scale: float) -> torch.amp.GradScaler:
    """It does nothing unless the precision is fp16."""
    return torch.amp.GradScaler(_amp_kind(device), scale, enabled=precision == "fp16")


def _amp_kind(device: torch.device) -> str:
    return "cpu" if device.type == "meta" else device.type


def scaler_state(scaler: torch.amp.GradScaler) -> dict[str, Tensor]:
    if not scaler.is_enabled():
        return {}
    state = scaler.state_dict()
    return {"scaler": torch.tensor([state["scale"], state["_growth_tracker"]]).double()}


def restore_scaler(scaler: torch.amp.GradScaler, stored: dict[str, Tensor]) -> None:
    if scaler.is_enabled() and "scaler" in stored:
        scale, steps_since_overflow = stored["scaler"].tolist()
        state = scaler.state_dict()
        state.update(scale=scale, _growth_tracker=int(steps_since_overflow))
        scaler.load_state_dict(state)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU joins its queue and the host goes on."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def keep_resident(pixels: Tensor, device: torch.device) -> Tensor:
    """The images on the GPU, as uint8, if that leaves most of its memory free."""
    if device.type == "cuda" and pixels.numel() < 0.4 * torch.cuda.mem_get_info(device)[0]:
        return pixels.to(device)
    return pixels


@contextmanager
def fastest_convolutions() -> Iterator[None]:
    """Let cuDNN time its algorithms, which pays because every batch has one shape."""
    previous = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = previous


@contextmanager
def private_randomness(device: torch.device) -> Iterator[None]:
    """Whatever is seeded or drawn inside leaves the caller's random numbers as they were."""
    of_torch = torch.random.fork_rng([])
    if device.type in ("cuda", "mps"):
        of_torch = torch.random.fork_rng([device.index or 0], device_type=device.type)
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with of_torch:
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def seed_all(seed: int, device: torch.device) -> None:
    """Python's, NumPy's and PyTorch's global generators, from which a reader's code may draw."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type in ("cuda", "mps"):
        torch.get_device_module(device).manual_seed(seed)


def seed_for(seed: int, purpose: str, position: int = 0) -> int:
    """An independent seed for each purpose and position."""
    entropy = np.random.SeedSequence([seed, position, *purpose.encode()])
    return int(entropy.generate_state(1)[0])


def stream(seed: int, purpose: str, position: int = 0) -> Generator:
    return Generator().manual_seed(seed_for(seed, purpose, position))
