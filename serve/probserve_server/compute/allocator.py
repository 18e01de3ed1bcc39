"""What glibc's allocator keeps of freed memory. With another C library, these ask nothing of it."""

import ctypes
import gc
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_USUAL_BLOCK_BYTES = 32 << 20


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


def return_memory() -> None:
    """Also what is held by cycles, of which graphs are full."""
    gc.collect()
    return_freed_memory()


def return_freed_memory() -> None:
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)
