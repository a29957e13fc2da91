"""The one process-wide setting that stlkit makes."""

import os
from contextlib import suppress
from pathlib import Path

HUGE_PAGES = "THP_MEM_ALLOC_ENABLE"


def use_huge_pages() -> None:
    """Have PyTorch ask Linux for 2 MiB pages, where Linux gives them only on request.

    Otherwise every step faults its large tensors in again, 4 KiB at a time. PyTorch reads the
    variable when it makes its first tensor, so this has to happen on import.
    """
    with suppress(OSError):
        if "[madvise]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
            os.environ.setdefault(HUGE_PAGES, "1")
