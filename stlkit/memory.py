"""The two process-wide settings that stlkit makes. Both spare a CPU step its page faults."""

import ctypes
import os
import platform
from contextlib import suppress
from pathlib import Path

HUGE_PAGES = "THP_MEM_ALLOC_ENABLE"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def use_huge_pages() -> None:
    """Have PyTorch ask Linux for 2 MiB pages, where Linux gives them only on request.

    Otherwise every step faults its large tensors in again, 4 KiB at a time. PyTorch reads the
    variable when it makes its first tensor, so this has to happen on import.
    """
    with suppress(OSError):
        if "[madvise]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
            os.environ.setdefault(HUGE_PAGES, "1")


def keep_freed_memory() -> None:
    """Have glibc keep up to 256 MiB that a step frees, since the next will ask for it again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # as high as glibc would raise it by itself
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
