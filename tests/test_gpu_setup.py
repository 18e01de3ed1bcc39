"""Taking turns at a GPU, and saying why there is none, against stand-ins."""

import logging
import os
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from probserve_server.bundle.reading import Bundle
from probserve_server.cli.banner import announce
from probserve_server.cli.training import training
from probserve_server.compute import cuda, devices, graph
from probserve_server.compute.devices import Device, choose_device
from probserve_server.compute.tensorflow import tf
from probserve_server.compute.turns import TicketLock
from probserve_server.errors import SetupError
from probserve_server.fit import replicas
from probserve_server.models.calls import SAMPLE, Call
from probserve_server.models.kinds import load_model
from probserve_server.server.config import DEMO
from probserve_server.server.lifecycle import Ports
from tests.support.gpus import AsIfGpu, fake_machine
from tests.support.server import cli, wait_for


@pytest.mark.parametrize("name", ["iris", "policy"])
def test_warming_takes_a_turn_for_each_run_of_a_program(name, monkeypatch):
    events = []

    @contextmanager
    def turn(_):
        events.append("take")
        yield
        events.append("give")

    def make_callable(*arguments, make=graph.make_callable):
        run = make(*arguments)
        return lambda *inputs: events.append("run") or run(*inputs)

    monkeypatch.setattr(AsIfGpu, "turn", turn)
    monkeypatch.setattr(graph, "make_callable", make_callable)
    model = load_model(Bundle(DEMO / name / "1"), AsIfGpu("cpu", 0, threads=1))
    assert events == ["take", "run", "give"] * max(3, events.count("run"))

    # From here the scheduler holds the turn, and a program that asked for it would never get it.
    events.clear()
    model.run(Call("", SAMPLE, given=np.ones(4)))
    model.graph.close()
    assert set(events) == {"run"}


def test_who_gives_up_a_turn_and_asks_again_goes_behind_those_who_wait():
    device, order = AsIfGpu("cpu", 0, threads=1), []

    def step(name):
        with device.turn():
            order.append(name)

    others = [threading.Thread(target=step, args=[name]) for name in ("first", "second")]
    with device.turn():
        for place, thread in enumerate(others, 2):
            thread.start()
            wait_for(lambda place=place: device.turn().in_line == place)
        assert order == []
    step("warming")
    for thread in others:
        thread.join()
    assert order == ["first", "second", "warming"]


def test_a_step_that_fails_gives_up_its_turn():
    lock = TicketLock()
    with pytest.raises(ZeroDivisionError), lock:
        raise ZeroDivisionError
    assert lock.in_line == 0


def test_a_graph_for_an_absent_gpu_does_not_run_on_the_cpu():
    with pytest.raises(SetupError, match="TensorFlow cannot use gpu:40"):
        graph.Graph(Device("gpu", 40, threads=1))


def test_a_gpu_that_cannot_be_opened_is_one_message(monkeypatch):
    def refuse():
        raise tf.errors.InternalError(None, None, "CUDA_ERROR_OUT_OF_MEMORY")

    monkeypatch.setattr(devices, "_gpus", lambda: ["a card"])
    monkeypatch.setattr(tf.config, "list_logical_devices", refuse)
    with pytest.raises(SetupError, match=r"cannot be opened.*OUT_OF_MEMORY.*--device cpu"):
        graph.Graph(Device("cpu", 0, threads=1))


CAUSES = {
    "no driver": ({"driver": False}, "there is no NVIDIA driver", False),
    "no driver for the extra": ({"driver": False, "extra": True}, "--gpus all", True),
    "driver off the path": ({"missing": [cuda.DRIVER]}, "libcuda.so.1.*LD_LIBRARY_PATH", True),
    "driver fails": (
        {"status": 803},
        "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH; see what nvidia-smi",
        True,
    ),
    "no NVML": ({"missing": [cuda.MANAGEMENT]}, "libnvidia-ml.so.1.*compute,utility", True),
    "old driver": ({"version": 11040}, "for CUDA 11; CUDA 12 needs release 525", True),
    "no extra": ({"missing": cuda.LIBRARIES}, "libcudart.so.12, .*the `gpu` extra", True),
    "one library": ({"missing": ["libcudnn.so.9"]}, "CUDA's libcudnn.so.9 cannot be loaded", True),
    "hidden": ({"visible": "-1"}, "CUDA_VISIBLE_DEVICES='-1' hides every GPU", False),
    "hidden by nothing": ({"visible": ""}, "CUDA_VISIBLE_DEVICES='' hides every GPU", False),
    "wrong card": ({"visible": "3", "status": 100}, "NO_DEVICE; CUDA_VISIBLE_DEVICES='3'", True),
    "CPU build": ({"built": False}, "built without CUDA", True),
    "unknown": ({}, "TF_CPP_MIN_LOG_LEVEL=0", True),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_reason_for_no_gpu_is_told(cause, monkeypatch, tmp_path, caplog):
    machine, reason, is_amiss = CAUSES[cause]
    fake_machine(monkeypatch, tmp_path, **machine)
    with pytest.raises(SetupError, match=f"there is no device gpu:0: .*{reason}") as refusal:
        choose_device("gpu", threads=1)

    with caplog.at_level(logging.DEBUG, "probserve_server"):
        assert str(choose_device("auto", threads=1)) == "cpu:0"
        assert str(choose_device("cpu", threads=1)) == "cpu:0"
    (record,) = caplog.records
    assert record.message.endswith(str(refusal.value).partition(": ")[2])
    assert record.levelname == ("WARNING" if is_amiss else "DEBUG")


def test_training_says_when_it_leaves_a_gpu_unused(monkeypatch, tmp_path, capsys):
    fake_machine(monkeypatch, tmp_path, missing=cuda.LIBRARIES)
    monkeypatch.setattr(replicas, "Replicas", lambda _: SimpleNamespace(has_gpu=False))
    with training(["cpu"]):
        assert capsys.readouterr().err == ""
    with training(None):
        assert "no GPU: CUDA's libcudart.so.12" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("choices", "visible"),
    [(["cpu", "lm=cpu:1"], "-1"), (["lm=cpu"], "0"), (["cpu", "lm=gpu"], "0"), ([], "0")],
)
def test_a_server_on_the_cpu_leaves_the_gpus_alone(monkeypatch, choices, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    flags = [f"--device={choice}" for choice in choices]
    assert "absent" in cli("serve", "--ops-port", 0, "--models", "absent", *flags, ok=False).stderr
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


def test_a_device_for_a_model_that_is_not_there_is_pointed_out(caplog):
    config = SimpleNamespace(host="127.0.0.1", devices=("cpu", "lm=gpu", "irsi=gpu"))
    announce(
        config,
        False,
        SimpleNamespace(ports=Ports(1, None, 2), models=["iris", "lm"], is_ready=True),
    )
    assert caplog.messages == ["--device irsi=gpu has no effect so far: no model 'irsi' is serving"]
