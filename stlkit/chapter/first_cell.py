"""What a notebook does before it imports torch."""

import os

from stlkit.chapter.colab import on_colab, say_if_there_is_no_gpu, work_on_drive

# After each operation, a thread spins while it waits for the next: by default for many
# milliseconds. On a shared core it then takes the time of the very thread that it waits for.
SHORT_WAITS = {
    "GOMP_SPINCOUNT": "5000",  # GNU OpenMP, in turns of its loop
    "KMP_BLOCKTIME": "1",  # Intel's and LLVM's OpenMP, in milliseconds
    "OPENBLAS_THREAD_TIMEOUT": "18",  # as a power of two of clock cycles
}


def share_cores() -> None:
    """The libraries read these when they load, so call this before importing torch.

    The number of threads stays, and with it every result.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in SHORT_WAITS.items():
            os.environ.setdefault(name, value)


def set_up(keep_on_drive: bool = False) -> None:
    """What a notebook's first cell does, before it imports torch.

    It keeps idle threads from holding on to a shared core. On Colab it also says if there is no
    GPU, and with `keep_on_drive` works in ``MyDrive/stlkit``.
    """
    share_cores()
    if on_colab():
        if keep_on_drive:
            work_on_drive()
        say_if_there_is_no_gpu()
