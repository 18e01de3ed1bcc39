"""`make gpu-programs`. TensorFlow's own runner of StableHLO stands in for JAX."""

import json
import re
import shutil
import sys

import numpy as np
import pytest

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.tensorflow import tf
from probserve_server.models.calls import RESPONSIBILITIES, SCORE, Call
from probserve_server.server.config import DEMO
from scripts import replay_programs
from scripts.export_programs import Export

NAMES = ["mixture/iris/assign/score", "policy/demo/score"]


class TensorFlowRuntime:
    description, put = "TensorFlow", staticmethod(tf.constant)

    def __init__(self, _):
        pass

    def compile(self, module):
        from tensorflow.compiler.tf2xla.python import xla

        results = re.search(r"func @main\(.*\) -> (.*) \{", module)[1]
        types = {"f32": tf.float32, "f64": tf.float64, "i64": tf.int64, "i1": tf.bool}
        found = re.findall(r"tensor<([\dx]*)(\w+)>", results)
        return lambda inputs: xla.call_module(
            inputs,
            version=9,
            module=module,
            Tout=[types[name] for _, name in found],
            Sout=[list(map(int, re.findall(r"\d+", shape))) for shape, _ in found],
            platforms=["CPU"],
        )


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    export = Export(folder := tmp_path_factory.mktemp("programs"))
    rows = np.random.default_rng(0).normal(3, 1, (4096, 4))
    export.add_model("iris", Bundle(DEMO / "iris/1"), {"assign": Call("", RESPONSIBILITIES, rows)})
    score = Call("", SCORE, np.arange(3), rows[:3])
    export.add_model("demo", Bundle(DEMO / "policy/1"), {"score": score})
    export.finish()
    return folder


@pytest.fixture
def replay(monkeypatch, capsys):
    """Returns whether it failed, and its lines about programs."""

    def run(folder):
        monkeypatch.setattr(replay_programs, "Runtime", TensorFlowRuntime)
        monkeypatch.setattr(sys, "argv", ["replay", str(folder), "--repeats", "1"])
        with pytest.raises(SystemExit) as ended:
            replay_programs.main()
        return ended.value.code, capsys.readouterr().out.splitlines()[2:-1]

    return run


def test_the_programs_give_the_server_s_results_without_it(exported, replay):
    failed, lines = replay(exported)
    assert [(line.split()[0], line.split()[-1]) for line in lines] == [(n, "ok") for n in NAMES]
    assert not failed


def test_float32_products_are_not_left_to_tf32(exported):
    module = (exported / "policy.demo.score.mlir").read_text()
    assert re.findall(r"stablehlo.dot.* precision = \[(.*?)\]", module) == ["HIGHEST, HIGHEST"] * 3


@pytest.mark.parametrize(("output", "change"), [(0, 1), (1, 1e-7), (1, np.nan), (2, 1e-7)])
def test_one_wrong_number_fails_its_program(exported, replay, tmp_path, output, change):
    shutil.copytree(exported, tmp_path, dirs_exist_ok=True)
    program = json.loads((tmp_path / "programs.json").read_text())["programs"][NAMES[0]]
    arrays = dict(np.load(tmp_path / "arrays.npz"))
    expected = arrays[program["outputs"][output]["expected"]]
    expected[-1] += change * max(1, abs(expected[-1]))
    np.savez(tmp_path / "arrays.npz", **arrays)
    failed, (spoilt, sound) = replay(tmp_path)
    assert failed and f"WRONG: output {output}" in spoilt and sound.endswith(" ok")


def test_a_program_that_does_not_compile_fails_alone(exported, replay, tmp_path):
    shutil.copytree(exported, tmp_path, dirs_exist_ok=True)
    (tmp_path / "mixture.iris.assign.score.mlir").write_text("module {")
    failed, (broken, sound) = replay(tmp_path)
    assert failed and "FAILED" in broken and sound.endswith(" ok")
