"""What can be known about GPUs without one, and the reference cases where there is one."""

import numpy as np
import pytest

from probserve import Client
from probserve_server.bundle.reading import Bundle
from probserve_server.models.kinds import load_model
from tests import test_reference
from tests.support import cases
from tests.support.server import XLA_CACHE_FLAGS, Server
from tests.support.synthetic_policies import AGENTS

EVERY_GRAPH = [
    "small-lm",
    "gpt2",
    "llama",
    "arm",
    "tf1-categorical-alpha05",
    "tf1-gaussian-std-head",
]
EVERY_GRAPH += [f"mix-{form}" for form in ("full", "scattered", "diagonal", "low-rank")]
EVERY_GRAPH += list(AGENTS)
CALLS_AND_LOOPS = {"PartitionedCall", "StatefulPartitionedCall", "While", "StatelessWhile"}


@pytest.fixture(scope="module", params=EVERY_GRAPH)
def graph(request, repository):
    from probserve_server.compute.devices import Device

    model = load_model(Bundle(repository / request.param / "1"), Device("cpu", 1, threads=1))
    yield model.graph.graph
    model.graph.close()


def ordinary_nodes(graph):
    """Every node that does not run under XLA, those in loops included."""
    definition = graph.as_graph_def()
    functions = {function.signature.name: function for function in definition.library.function}
    nodes = list(definition.node)
    for node in nodes:
        if not ("_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b):
            called = [attr.func.name for attr in node.attr.values() if attr.func.name]
            nodes += [inner for name in called for inner in functions[name].node_def]
    return [node for node in nodes if node.op not in CALLS_AND_LOOPS]


def has_gpu_kernel(node):
    from tensorflow.python.framework import kernels

    def allows(constraint):
        return node.attr[constraint.name].type in constraint.allowed_values.list.type

    registered = kernels.get_registered_kernels_for_op(node.op).kernel
    return any(
        k.device_type in ("GPU", "DEFAULT") and all(map(allows, k.constraint)) for k in registered
    )


@pytest.mark.slow
def test_every_operation_is_compiled_by_xla_or_has_a_gpu_kernel(graph):
    """Loading has compiled the XLA parts. int32 is index arithmetic, which stays on the host."""
    from probserve_server.compute.tensorflow import tf

    if not tf.test.is_built_with_cuda():
        pytest.skip("this TensorFlow has no GPU kernels to look for")
    lacking = {
        (
            node.op,
            *(tf.as_dtype(attr.type).name for _, attr in sorted(node.attr.items()) if attr.type),
        )
        for node in ordinary_nodes(graph)
        if not has_gpu_kernel(node)
    }
    assert {found for found in lacking if set(found[1:]) != {"int32"}} == set()


@pytest.mark.slow
def test_a_model_lies_wholly_on_its_own_logical_device(graph):
    assert {operation.device for operation in graph.get_operations()} == {"/device:CPU:1"}


@pytest.mark.slow
def test_nothing_is_compiled_on_live_traffic(repository, tmp_path):
    """XLA's own dump of what it compiles is the witness, and the exported count must agree."""
    flags = [
        f for name in ("wide-lm", "mix-full") for f in ("--model", f"{name}={repository / name}")
    ]
    dump = {"XLA_FLAGS": f"--xla_dump_to={tmp_path} --xla_dump_hlo_as_text", XLA_CACHE_FLAGS: ""}
    with Server(*flags, env=dump) as server, Client(server.address) as client:

        def compiled():
            return len(list(tmp_path.glob("*before_optimizations.txt"))), server.metric(
                "probserve_compilations_total"
            )

        before = compiled()
        for size in (1, 2, 7, 13, 20, 30, 45, 63, 100, 200, 333, 600, 1500):
            client.score("wide-lm", np.arange(size), end=False)
            client.sample("wide-lm", "w1", n=min(size, 70), max_tokens=1, top_k=size, top_p=0.9)
            client.responsibilities("mix-full", client.sample("mix-full", n=size).values)
        assert compiled() == before
        assert before[0] == before[1] > 20


@pytest.fixture(scope="module")
def gpu_client(request):
    """Where there is a driver and yet no GPU, the server's refusal fails the test, and says why."""
    from probserve_server.compute import cuda

    if not (cuda.has_driver() and cuda.expects_gpu()):
        pytest.skip(cuda.why_no_gpu())
    with (
        Server(
            "--models", request.getfixturevalue("reference_models"), "--device", "gpu"
        ) as server,
        Client(server.address) as client,
    ):
        yield client


@pytest.mark.gpu
def test_the_reference_cases_on_a_gpu(gpu_client):
    assert {model.versions[0].device for model in gpu_client.models()} == {"gpu:0"}
    for name, folder in cases.LM.items():
        case = cases.expected(folder)
        test_reference.test_lm_sentences(gpu_client, (name, case, case["default_weights"]))
        test_reference.test_lm_next_token(gpu_client, (name, case, case["default_weights"]))
    for name in cases.TRANSFORMERS:
        test_reference.test_transformer(gpu_client, name)
    for name in cases.MIXTURE:
        test_reference.test_mixture(gpu_client, name)
    for name in test_reference.WITH_GAPS:
        test_reference.test_mixture_with_missing_cells(gpu_client, name)
    for name in cases.POLICY:
        test_reference.test_policy(gpu_client, name)
