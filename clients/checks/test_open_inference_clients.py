"""Triton's and KServe's own clients, each in a process of its own."""

from functools import cache

import grpc
import pytest
from calls import CALLS, ENVIRONMENTS, HERE, answers_of, assert_as_in_python

CLIENTS = ["triton", "kserve-raw", "kserve-typed"]


@pytest.fixture(scope="module")
def answers(server):
    program = ENVIRONMENTS / "peers/bin/python", "-I", HERE / "open_inference_caller.py"
    return cache(lambda name: answers_of(*program, name, server.address))


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name", CLIENTS)
def test_the_results_are_those_of_the_native_api(answers, client, name, call):
    assert_as_in_python(client, call, answers(name)[call])


@pytest.mark.parametrize("name", CLIENTS)
def test_probes(answers, name):
    assert answers(name)["probes"] == [True, True, True, True, False]


def test_metadata_chosen_outputs_and_refusals(answers):
    found = answers("triton")
    metadata, chosen = found["metadata"], found["chosen"]
    assert (found["server"], metadata["platform"]) == ("probserve", "probserve_policy")
    assert metadata["inputs"][1] == {"name": "given", "datatype": "FP64", "shape": ["-1", "4"]}
    assert (chosen["id"], [output["name"] for output in chosen["outputs"]]) == ("q-1", ["values"])
    assert found["refusal"] == "StatusCode.NOT_FOUND"


def test_tritons_usual_set_up_code_runs(answers, client):
    found = answers("triton")
    assert found["set-up"].keys() == {"lm", "iris", "policy", "gaussian"}
    assert found["set-up"]["lm"] == pytest.approx(
        client.score("lm", ["light"] * 2, "light").log_prob
    )
    assert ["iris", "1", "READY"] in found["index"]
    config = found["config"]
    assert (config["backend"], config["platform"]) == ("probserve", "probserve_policy")
    assert config["input"][:2] == [
        {"name": "values", "data_type": "TYPE_INT64", "dims": ["-1"], "optional": True},
        {"name": "given", "data_type": "TYPE_FP64", "dims": ["-1", "4"]},
    ]
    assert config["parameters"]["methods"] == {"string_value": "score,sample"}
    assert config["model_transaction_policy"] == {}


def test_only_the_servers_probes_need_no_token(guarded, folder):
    pems = ((folder / name).read_bytes() for name in ("server.ca", "client.key", "client.crt"))
    with grpc.secure_channel(guarded.address, grpc.ssl_channel_credentials(*pems)) as channel:

        def status(rpc):
            call = channel.unary_unary(f"/inference.GRPCInferenceService/{rpc}")
            return call.future(b"", timeout=30).code().name

        assert [status(rpc) for rpc in ("ServerLive", "ServerReady")] == ["OK"] * 2
        others = ("ModelReady", "ServerMetadata", "ModelMetadata", "ModelInfer")
        others += ("ModelConfig", "RepositoryIndex")
        assert {status(rpc) for rpc in others} == {"UNAUTHENTICATED"}
