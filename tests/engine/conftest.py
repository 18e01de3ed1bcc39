"""Engines that are stepped by hand."""

import pytest

from tests.support.fake_engine import Bench


@pytest.fixture
def make_bench():
    """Whatever a test leaves is run to its end, after which nothing may be held."""
    benches = []

    def make(**settings):
        benches.append(Bench(**settings))
        return benches[-1]

    yield make
    for bench in benches:
        bench.run()
        bench.assert_nothing_is_held()


@pytest.fixture
def bench(make_bench):
    return make_bench()
