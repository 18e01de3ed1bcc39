"""ONNX files: what is asked for, and what is refused. `test_import_torch` checks their numbers."""

import shutil
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from probserve_server.importers.detect import import_any
from tests.support import cases
from tests.support.server import cli

DATA = cases.DATA / "torch"
FILES = DATA / "files"
node = helper.make_node


def run(source, tmp_path, flags="", ok=True):
    return cli("import", "policy", source, "--to", tmp_path / "p", *flags.split(), ok=ok).output


def write_graph(path, nodes, batch=1, inputs=("x",), **constants):
    """From `x` [batch, 3] to `y`, with a weight `w` [3, 3]."""
    arrays = {"w": np.eye(3, dtype="f4") + 1} | constants
    graph = helper.make_graph(
        nodes,
        "policy",
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, 3])
            for name in inputs
        ],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()],
    )
    onnx.save(helper.make_model(graph), path)
    return path


def dense(source, result):
    return node("MatMul", [source, "w"], [result])


def test_a_graph_that_shows_its_head_describes_itself():
    summary = import_any(FILES / "ppo-discrete.onnx").architecture.summary()
    assert summary == "5-8-9-3 tanh, categorical, critic"


def test_flags_may_repeat_what_the_graph_records(tmp_path):
    flags = "--activation tanh --layers actor_mean.0,actor_mean.2,actor_mean.4 "
    flags += "--value-layers critic.0,critic.2,critic.4 --log-std actor_logstd"
    assert "5-8-9-2 tanh, gaussian, critic" in run(FILES / "cleanrl-mean.onnx", tmp_path, flags)


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        ("refused/layer-norm", "--categorical", "passes through LayerNormalization"),
        ("refused/hardswish", "--categorical", "passes through HardSwish"),
        ("refused/elu", "--categorical", "passes through Elu"),
        ("refused/skip", "--categorical", "passes through Add"),
        ("refused/batch-softmax", "", "passes through Softmax"),
        ("refused/multi-discrete", "", "passes through Split"),
        ("files/ppo-parts", "", "the graph does not show what"),
        ("files/ppo-parts", "--log-std log_std", "an exporter leaves out"),
        ("files/q-choice", "", "suggests that the outputs are Q-values"),
        ("files/q-choice-dynamo", "", "suggests that the outputs are Q-values"),
        ("files/cleanrl-mean", "", "add --log-std log_std"),
        ("files/sac", "", "add --action-low and --action-high"),
        ("files/sac", "--categorical", "--categorical does not apply"),
        ("files/cleanrl-td3", "--action-high 1", "the file records 3,0.5"),
        ("files/ppo-box", "--activation tanh", "the graph records silu"),
        ("files/ppo-box", "--squash --action-low 0 --action-high 1", "is not squashed"),
        ("files/ppo-box", "--categorical", "--categorical does not apply"),
        ("files/ppo-discrete", "--deterministic", "--deterministic does not apply"),
        ("files/ppo-discrete", "--epsilon 0.1", "--epsilon does not apply"),
        ("files/normalised", "--normalize stats.json", "--normalize does not apply"),
    ],
)
def test_what_a_graph_leaves_open_or_rules_out(tmp_path, source, flags, cause):
    assert cause in run(DATA / f"{source}.onnx", tmp_path, flags, ok=False)


@pytest.mark.parametrize(
    ("nodes", "settings", "cause"),
    [
        ([node("Add", ["x", "c"], ["h"]), dense("h", "y")], {"batch": 3, "c": np.eye(3)}, "Add"),
        ([node("Transpose", ["x"], ["h"]), dense("h", "y")], {"batch": 3}, "Transpose"),
        ([node("MatMul", ["w", "x"], ["y"])], {"batch": 3}, "MatMul"),
        ([node("Cast", ["x"], ["h"], to=onnx.TensorProto.INT64), dense("h", "y")], {}, "Cast"),
        ([node("Relu", ["x"], ["h"], domain="own"), dense("h", "y")], {}, "own.Relu"),
        ([node("Dropout", ["x", "", "c"], ["h"]), dense("h", "y")], {"c": True}, "training mode"),
        ([dense("x", "h"), node("Sigmoid", ["h"], ["y"])], {}, "sigmoid"),
        ([dense("x", "y")], {"inputs": ("x", "state")}, "the inputs x, state"),
        (
            [dense("x", "h"), node("Softmax", ["h"], ["p"]), node("Softmax", ["p"], ["y"])],
            {},
            "softmax",
        ),
        (
            [node("Clip", ["x", "low", "high"], ["h"]), dense("h", "y")],
            {"low": 0.0, "high": 1e9},
            "Clip",
        ),
        (
            [node("ConstantOfShape", ["c"], ["huge"]), node("MatMul", ["x", "huge"], ["y"])],
            {"c": [3, 10**12]},
            "ConstantOfShape",
        ),
    ],
)
def test_a_step_that_is_not_reproduced_is_refused_by_name(tmp_path, nodes, settings, cause):
    source = write_graph(tmp_path / "m.onnx", nodes, **settings)
    assert cause in run(source, tmp_path, ok=False).replace(str(tmp_path), "")


def test_gsdes_matrix_is_not_taken_for_a_log_std_though_its_rows_are_equal(tmp_path):
    nodes = [dense("x", "y"), node("Exp", ["log_std"], ["std"])]
    source = write_graph(tmp_path / "m.onnx", nodes, log_std=np.zeros((3, 3), "f4"))
    assert "gSDE" in run(source, tmp_path, ok=False)
    assert "3-3 linear, deterministic" in run(source, tmp_path, "--deterministic")


def test_external_weights_must_be_whole_and_in_the_models_folder(tmp_path):
    name = "ppo-box-dynamo.onnx"
    (tmp_path / "inner").mkdir()
    source, data = shutil.copy(FILES / name, tmp_path / "inner"), (FILES / f"{name}.data")
    assert f"{name}.data, which is missing" in run(source, tmp_path, ok=False)
    (tmp_path / "inner" / data.name).write_bytes(data.read_bytes()[:-4])
    assert "cut short" in run(source, tmp_path, ok=False)
    shutil.copy(data, tmp_path / "outer.data")
    model = onnx.load(source, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            entry.value = "../outer.data" if entry.key == "location" else entry.value
    (tmp_path / "inner" / name).write_bytes(model.SerializeToString())
    assert "outside its folder" in run(source, tmp_path, ok=False)


def test_without_the_package_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "needs the `onnx` extra" in run(FILES / "sac.onnx", tmp_path, ok=False)
