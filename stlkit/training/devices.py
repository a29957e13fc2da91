"""Choosing the device and its precision, and moving data there without waiting for it."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from torch import Tensor

from stlkit.errors import InputError, unknown

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | torch.device | None = None) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    present["cpu"] = True
    usable = [kind for kind in present if present[kind]]
    try:
        device = torch.device(name or usable[0])
    except RuntimeError:
        raise unknown("device", name, usable) from None
    if device.type not in usable:
        raise InputError(f"PyTorch finds no {device.type} device. Use one of: {', '.join(usable)}.")
    if device.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
        if index >= torch.cuda.device_count():
            raise InputError(
                f"There is no GPU number {index} among the {torch.cuda.device_count()} here. "
                "Start at most one process per GPU."
            )
        return torch.device("cuda", index)
    return device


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
    name = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        name = (
            Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
        )
    threads = torch.get_num_threads()
    return f"{name}, " + (
        "MPS" if device.type == "mps" else f"{threads} thread{'s' * (threads > 1)}"
    )


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU joins its queue and the host goes on."""
    if device.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def keep_resident(pixels: Tensor, device: torch.device) -> Tensor:
    """The images on the GPU, as uint8, if that leaves most of its memory free."""
    if device.type == "cuda" and pixels.numel() < 0.4 * torch.cuda.mem_get_info(device)[0]:
        return pixels.to(device)
    return pixels


@contextmanager
def fastest_convolutions() -> Iterator[None]:
    """Let cuDNN time its algorithms, which pays because every batch has one shape."""
    previous, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = previous


def wait_for(device: torch.device) -> None:
    if device.type in ("cuda", "mps"):
        getattr(torch, device.type).synchronize()
