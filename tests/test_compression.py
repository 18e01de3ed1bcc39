"""Inflating a request, which goes piece by piece."""

import gzip
import zlib

import numpy as np
import pytest

from probserve_server.errors import InvalidInput
from probserve_server.transport.compression import inflate

NOISE = np.random.default_rng(0).bytes(20_000)


def stored(packed_size):
    """A deflate stream of exactly this size, and what it holds."""
    plain = NOISE[: packed_size - 11]
    packed = zlib.compress(plain, 0)
    assert len(packed) == packed_size
    return packed, plain


@pytest.mark.parametrize("size", [4095, 4096, 4097, 8192])
def test_a_stream_must_end_with_the_request_wherever_its_pieces_end(size):
    packed, plain = stored(size)
    assert inflate(packed, "deflate", len(plain)) == plain
    for damaged in (packed + b"x", packed + packed, packed[:-1]):
        with pytest.raises(InvalidInput):
            inflate(damaged, "deflate", 1 << 20)


@pytest.mark.parametrize("limit", [0, 4090, 19_999, 20_000, 5 << 20])
def test_it_stops_one_byte_past_the_limit(limit):
    plain = NOISE + bytes(20 << 20)
    assert inflate(gzip.compress(plain, 1), "gzip", limit) == plain[: limit + 1]
