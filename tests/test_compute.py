"""Running graphs, and sizing threads."""

import os

import numpy as np
import pytest

from probserve_server.compute.cores import usable_cores


@pytest.mark.parametrize("private", [True, False])
def test_the_private_entry_point_and_its_public_fallback(monkeypatch, private):
    from probserve_server.compute.devices import Device
    from probserve_server.compute.graph import Graph
    from probserve_server.compute.tensorflow import tf

    (owner,) = (c for c in tf.compat.v1.Session.__mro__ if "_make_callable_from_options" in vars(c))
    monkeypatch.delattr(owner, "make_callable" if private else "_make_callable_from_options")
    graph = Graph(Device("cpu", 0, threads=1))
    with graph.building():
        rows = graph.input(np.float64, None, 2)
        product = rows @ graph.weight(np.array([[1.0], [10.0]]))
        program = graph.program([rows], {"product": product, "twice": 2 * rows})
    outputs = program(np.array([[1.0, 2.0]]))
    assert {name: array.tolist() for name, array in outputs.items()} == {
        "product": [[21]],
        "twice": [[2, 4]],
    }


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        (
            "3:cpu,cpuacct:/docker/x",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
    ],
)
def test_threads_follow_the_quota_and_the_affinity(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    for name, text in (
        {f"sys/fs/cgroup/{k}": v for k, v in files.items()} | {"proc/self/cgroup": groups}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores
