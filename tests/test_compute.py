"""Running graphs, counting compilations, and using threads."""

import os
import threading

import numpy as np
import pytest

from probserve_server.compute.cores import usable_cores
from probserve_server.compute.workers import parallel_map
from probserve_server.compute.xla_flags import with_vector_width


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


def test_each_new_shape_that_reaches_xla_counts_as_a_compilation():
    """So a path that forgot to pad its rows would show."""
    from probserve_server.compute.devices import Device
    from probserve_server.compute.graph import Graph
    from probserve_server.compute.tensorflow import tf
    from probserve_server.compute.xla import compilations, compiled

    graph = Graph(Device("cpu", 0, threads=1))
    with graph.building():
        rows = graph.input(np.float64, None)
        fed = graph.program([rows], {"sum": compiled(tf.reduce_sum)(rows)})
        derived = graph.program([rows], {"sum": compiled(tf.reduce_prod)(rows[rows > 0])})

    def new_compilations(program, *numbers):
        before = compilations()
        assert list(program(np.array(numbers, np.float64))) == ["sum"]
        return compilations() - before

    assert [new_compilations(fed, *row) for row in ([1, 2], [3, 4], [1, 2, 3])] == [1, 0, 1]
    assert [new_compilations(derived, *row) for row in ([1, 2], [1, -1], [-1, 5])] == [1, 1, 0]


@pytest.mark.parametrize(
    ("cpu", "theirs", "flags"),
    [
        ("avx2 avx512f", "", "--xla_cpu_prefer_vector_width=512"),
        ("avx2 avx512f", "--xla_dump_to=x", "--xla_cpu_prefer_vector_width=512 --xla_dump_to=x"),
        ("avx2 avx512f", "--xla_cpu_prefer_vector_width=256", "--xla_cpu_prefer_vector_width=256"),
        ("avx2 avx512f", "flags.txt", "flags.txt"),
        ("avx2", "", ""),
    ],
)
def test_xla_gets_the_widest_vectors_unless_the_user_chose(tmp_path, cpu, theirs, flags):
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: fpu {cpu}\n")
    assert with_vector_width(theirs, tmp_path / "cpuinfo") == flags


def test_work_shared_among_threads_keeps_its_order_and_its_errors():
    both = threading.Barrier(2, timeout=30)

    def square(number):
        if number < 2:
            both.wait()
        return number**2

    assert parallel_map(square, range(100), threads=2) == [n * n for n in range(100)]
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda number: 1 / number, range(-50, 50), threads=2)
