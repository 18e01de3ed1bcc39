"""Exports each kind's programs as StableHLO, with inputs and what the server made of them here.

Each model is loaded as for a GPU, but on the CPU, and called. Where a call runs XLA computations,
each is exported as it is. A policy's or a mixture's program of ordinary kernels is exported whole.
The folder also gets `replay_programs.py`, which reads it.
"""

import hashlib
import json
import math
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute import graph as graphs
from probserve_server.compute.tensorflow import tf
from probserve_server.compute.xla import compiled
from probserve_server.models.calls import RESPONSIBILITIES, SAMPLE, SCORE, Call
from probserve_server.models.kinds import load_model
from probserve_server.models.lm import sampler
from probserve_server.server.config import DEMO
from tests.support import mistral, synthetic
from tests.support.gpus import AsIfGpu
from tests.support.server import cli

# Of a larger output, evenly spaced numbers are kept, so that real sizes stay easy to carry.
KEPT_NUMBERS = 4096
BOUNDS = {"lm": 1e-4, "mixture": 1e-9, "policy": 1e-4}


class Run(NamedTuple):
    """Part of a graph, and the arrays that went through it."""

    name: str
    under_xla: bool
    """Whether the server runs it under XLA too."""
    inputs: list
    outputs: dict
    arguments: list
    results: list


class RecordingGraph(graphs.Graph):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.runs = []

    def weight(self, array):
        """Always a constant, so that a program that is exported whole holds it."""
        return tf.constant(array)

    def program(self, inputs, outputs):
        program = super().program(inputs, outputs)

        def run(*arguments):
            results = program(*arguments)
            self.runs.append(Run("", False, inputs, outputs, arguments, list(results.values())))
            return results

        return run

    def computations(self, run: Run) -> Iterator[Run]:
        """The XLA computations of a run, each function once. A loop's are out of reach."""
        calls = {call.get_attr("f").name: call for call in _compiled_calls(run.outputs.values())}
        for function, call in calls.items():
            tensors = list(call.inputs), list(call.outputs)
            arrays = self._session.run(tensors, dict(zip(run.inputs, run.arguments, strict=True)))
            # A copy of the call on inputs of its own leaves any cache that feeds it behind.
            with self.building():
                inputs = [self.input(array.dtype, *array.shape) for array in arrays[0]]
                types = [tensor.dtype for tensor in call.outputs]
                copy = self.graph.create_op(
                    call.type, inputs, types, attrs=dict(call.node_def.attr)
                )
            name = function.removeprefix("__inference_").rstrip("0123456789").strip("_")
            yield Run(name, True, inputs, dict(enumerate(copy.outputs)), *arrays)


def _compiled_calls(outputs):
    reached = dict.fromkeys(tensor.op for tensor in outputs)
    waiting = list(reached)
    while waiting:
        sources = [tensor.op for tensor in waiting.pop().inputs if tensor.op not in reached]
        reached |= dict.fromkeys(sources)
        waiting += sources
    return [operation for operation in reached if "_XlaMustCompile" in operation.node_def.attr]


def stablehlo(graph: RecordingGraph, run: Run) -> str:
    """For the shapes of the run's arguments."""
    names = [tensor.name for tensor in run.inputs], [tensor.name for tensor in run.outputs.values()]
    definition = tf.compat.v1.graph_util.extract_sub_graph(
        graph.graph.as_graph_def(), [name.partition(":")[0] for name in names[0] + names[1]]
    )
    for node in definition.node:  # Control inputs only put the chunks in order.
        node.input[:] = [source for source in node.input if not source.startswith("^")]
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(definition, name=""), [])
    part = whole.prune(*names)
    specs = [tf.TensorSpec(np.shape(array), array.dtype) for array in run.arguments]
    return compiled(lambda *inputs: part(*inputs)).experimental_get_compiler_ir(*specs)("stablehlo")


class Export:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._arrays = {}
        self._programs = {}
        folder.mkdir(parents=True, exist_ok=True)

    def add_model(self, name: str, bundle: Bundle, calls: dict[str, Call]) -> None:
        with mock.patch.object(graphs, "Graph", RecordingGraph):
            model = load_model(bundle, AsIfGpu("cpu", 0, threads=1))
        graph, kind = model.graph, bundle.manifest.kind
        for title, call in calls.items():
            graph.runs.clear()
            model.run(call)
            for run in graph.runs[:]:
                # A language model's other programs have loops or a cache, which XLA cannot take.
                for part in list(graph.computations(run)) or [run] * (kind != "lm"):
                    self._add(f"{kind}/{name}/{title}/{part.name}".rstrip("/"), graph, part)
        if kind == "lm":
            self._add(
                f"lm/{name}/top-k-top-p/truncate", graph, _truncation(graph, model.spec.words)
            )
        graph.close()

    def finish(self) -> None:
        np.savez_compressed(self._folder / "arrays.npz", **self._arrays)
        manifest = {"tensorflow": tf.__version__, "programs": self._programs}
        (self._folder / "programs.json").write_text(json.dumps(manifest, indent=1))
        shutil.copy(Path(__file__).with_name("replay_programs.py"), self._folder)

    def _add(self, name: str, graph: RecordingGraph, run: Run) -> None:
        if name in self._programs:  # A call's later steps are much like its first.
            return
        print(name, flush=True)
        module = name.replace("/", ".") + ".mlir"
        (self._folder / module).write_text(stablehlo(graph, run))
        self._programs[name] = {
            "module": module,
            "served_by": "XLA" if run.under_xla else "kernels",
            "bound": BOUNDS[name.partition("/")[0]],
            "inputs": [self._store(array) for array in run.arguments],
            "outputs": [self._expect(*pair) for pair in zip(run.outputs, run.results, strict=True)],
        }

    def _expect(self, name, array) -> dict:
        stride = array.size // KEPT_NUMBERS + 1
        while math.gcd(stride, array.size) > 1:  # Or it would meet only some of the columns.
            stride += 1
        kept = self._store(np.ravel(array)[::stride])
        return {"name": str(name), "shape": array.shape, "stride": stride, "expected": kept}

    def _store(self, array) -> str:
        """Weights that several programs take are stored once."""
        key = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
        self._arrays[key[:16]] = array
        return key[:16]


def _truncation(graph: RecordingGraph, words: int) -> Run:
    """The one computation that the server runs inside a loop."""
    shape = (-(-words // sampler.BLOCK), sampler.BLOCK)
    logits = 3 * np.random.default_rng(0).standard_normal(shape, np.float32)
    arguments = logits, np.array(1.25, np.float32), np.float32([50, 0.9])
    with graph.building():
        inputs = [graph.input(np.float32, *array.shape) for array in arguments]
        outputs = dict(enumerate(compiled(sampler._truncate)(*inputs)))
        graph.program(inputs, outputs)(*arguments)
    return graph.runs[-1]._replace(under_xla=True)


def lm_calls(words: int) -> dict[str, Call]:
    ids = np.random.default_rng(0).integers(words, size=(32, 15))
    draws = {"seed": 7, "max_tokens": 1, "temperature": 0.8}
    return {
        "score-few": Call("", SCORE, ids[:1]),
        "score-many": Call("", SCORE, ids),
        "sample-one": Call("", SAMPLE, options=draws),
        "sample-many": Call("", SAMPLE, options=draws | {"n": 64}),
    }


def mixture_calls(rows: np.ndarray) -> dict[str, Call]:
    gapped = rows[:64].copy()
    gapped[:, 1] = np.nan
    return {
        "assign-one": Call("", RESPONSIBILITIES, rows[:1]),
        "assign-many": Call("", RESPONSIBILITIES, rows),
        "impute": Call("", RESPONSIBILITIES, gapped, options={"impute": True}),
        "sample": Call("", SAMPLE, options={"seed": 7, "n": 64}),
    }


def policy_calls(observations: int, actions: np.ndarray) -> dict[str, Call]:
    given = np.random.default_rng(0).normal(size=(len(actions), observations))
    return {
        "score": Call("", SCORE, actions, given),
        "sample-one": Call("", SAMPLE, given=given[:1], options={"seed": 7}),
        "sample-many": Call("", SAMPLE, given=given, options={"seed": 7, "temperature": 0.5}),
    }


def models(work: Path) -> Iterator[tuple[str, Bundle, dict[str, Call]]]:
    """The demo, and seeded models for the sizes and the forms that it lacks."""

    def imported(name, kind, *source):
        cli("import", kind, *source, "--to", work / name)
        return name, Bundle(work / name / "1")

    yield "demo", Bundle(DEMO / "lm/1"), lm_calls(5000)
    # The output layer's chunks are those of the full-size model of docs/performance.md.
    wide = synthetic.Lm(words=16_384, embedding=8, layers=[(24, 512)], shards=1)
    yield *imported("wide", "lm", wide.write(work / "checkpoint")), lm_calls(len(wide.words))
    folder = mistral.write_wider(work / "mistral", hidden=512, inner=1024)
    yield *imported("transformer", "lm", folder), lm_calls(2500)
    forms = {form: synthetic.MIXTURES[form] for form in ("diagonal", "low-rank", "scattered")}
    for name, mixture in (forms | {"full": synthetic.Mixture.random("full", 32, 32)}).items():
        source = mixture.write(work / "mixture.json")
        yield *imported(name, "mixture", source), mixture_calls(mixture.rows(1024))
    yield "categorical", Bundle(DEMO / "policy/1"), policy_calls(4, np.arange(256) % 3)
    source = synthetic.write_checkpoint(work / "arm/model", synthetic.ARM)
    flags = "--activation", "elu", "--log-std", "pi/logstd"
    yield *imported("gaussian", "policy", source, *flags), policy_calls(3, np.ones((256, 2)))


def main(folder: Path) -> None:
    export = Export(folder)
    with tempfile.TemporaryDirectory() as work:
        for model in models(Path(work)):
            export.add_model(*model)
    export.finish()
    size = sum(path.stat().st_size for path in folder.iterdir())
    print(f"Wrote {size / 1e6:.1f} MB. With JAX, run: python {folder}/replay_programs.py")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
