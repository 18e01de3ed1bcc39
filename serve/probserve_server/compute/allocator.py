"""Where weights lie in memory, and what the allocator keeps of freed memory, if it is glibc's."""

import ctypes
import gc
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_USUAL_BLOCK_BYTES = 32 << 20
_ALIGNMENT = 64


def keep_no_block_over(size: int) -> None:
    """From now on, a larger block goes back to the system when it is freed.

    Left alone, glibc keeps blocks of up to 32 MiB. That makes the next ones cheap, but buffers that
    grow side by side leave holes there as large as themselves, which stay resident.
    """
    if size < _USUAL_BLOCK_BYTES:
        with suppress(AttributeError, OSError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, size)
            mallopt(_M_TRIM_THRESHOLD, 2 * size)  # As glibc pairs them itself.


def expect_large_blocks() -> None:
    """Has glibc keep the megabytes that one operation frees for the next, as far as it may.

    It learns to from the largest block that has been freed. Until then it gives them back at once,
    and each is faulted in again.
    """
    np.empty(_USUAL_BLOCK_BYTES - (1 << 20), np.uint8)


def side_by_side(arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Copies in one block, which TensorFlow uses as it is on a CPU, since they are aligned.

    NumPy asks for huge pages for a large block. A step that reads every weight once is a tenth
    quicker on those.
    """
    sizes = [array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays]
    block = np.empty(sum(sizes) + _ALIGNMENT, np.uint8)
    starts = np.cumsum([-block.ctypes.data % _ALIGNMENT, *sizes[:-1]])
    copies = [
        np.ndarray(array.shape, array.dtype, block, start)
        for array, start in zip(arrays, starts, strict=True)
    ]
    for copy, array in zip(copies, arrays, strict=True):
        copy[...] = array
    return copies


def return_memory() -> None:
    """Also what is held by cycles, of which graphs are full."""
    gc.collect()
    return_freed_memory()


def return_freed_memory() -> None:
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)
