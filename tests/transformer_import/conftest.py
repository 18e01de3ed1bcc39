import pytest

from probserve_server.bundle import writing


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """These tests publish some two hundred bundles."""
    monkeypatch.setattr(writing, "_sync", lambda path: None)
