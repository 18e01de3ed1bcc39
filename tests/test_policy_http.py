"""Shaped observations, masks and state in plain JSON and in the Open Inference Protocol's REST."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from probserve_server.engine.limits import Limits
from probserve_server.errors import TooLarge
from probserve_server.transport.codecs.json import parsing, rows
from tests.support.cases import assert_near
from tests.support.http import HttpClient, plain, request, schema_check
from tests.support.synthetic_policies import AGENTS, take
from tests.test_open_inference_rest import binary, infer, outputs, tensor

STARTS = np.array([1, 0, 0, 1, 0], bool)
DATATYPES = {"f": "FP64", "i": "INT64", "u": "UINT8", "b": "BOOL"}


@pytest.fixture(scope="module")
def conforms(server):
    return schema_check(server)


@pytest.mark.parametrize("name", ["squashed", "q-epsilon", "multi-choice", "mapping"])
def test_json_takes_a_batch_a_list_of_steps_or_one_step(server, conforms, name):
    agent = AGENTS[name]
    seen, actions = agent.observations(2), agent.actions(2)
    wanted = agent.log_prob(actions, seen)
    steps = [take(seen, row) for row in range(2)]
    for given, chosen in ((seen, [0, 1]), (steps, [0, 1]), (steps[1], [1])):
        body = plain({"values": actions[chosen], "given": given})
        answer = request(server, f"/v1/models/{name}/score", body).json
        assert_near(answer["log_prob"], wanted[chosen], 1e-4)
    conforms("ScoreRequest", body)
    conforms("ScoreResponse", answer)
    conforms("GetModelResponse", request(server, f"/v1/models/{name}").json)


def test_the_state_survives_json_bit_for_bit(server, client, conforms):
    agent, http = AGENTS["recurrent"], HttpClient(server)
    seen, actions = agent.observations(5), agent.actions(5)
    state = http.sample("recurrent", seen[0]).state
    assert_array_equal(state, client.sample("recurrent", seen[0]).state)
    body = plain({"values": actions[1:], "given": seen[1:], "state": state})
    conforms("ScoreRequest", body := body | {"episode_start": STARTS[1:].tolist()})
    wanted = agent.log_prob(actions, seen, episode_start=STARTS)
    assert_near(http.score("recurrent", **body).log_prob, wanted[1:], 1e-4)


@pytest.mark.parametrize(
    ("name", "body", "words"),
    [
        ("squashed", {"given": [[[1, 2, 3], [1, 2]]]}, "at [0, 1] is a list of 2; expected a list"),
        ("squashed", {"given": [[[1] * 3] * 2, [[1] * 3]]}, "at [1] is a list of 1"),
        ("squashed", {"given": [[[1, 2, 3], [1, "2", 3]]]}, 'at [0, 1, 1] is "2"'),
        ("squashed", {"given": [[1, 2, 3], [1, [2], 3]]}, "at [1, 1] is a list of 1"),
        ("pixels", {"given": np.full((44, 52, 2), 256)}, "from 0 to 255"),
        ("pixels", {"given": np.full((44, 52, 2), -1)}, "from 0 to 255"),
        ("mapping", {"given": {"goal": 1}}, "'position' is missing"),
        ("recurrent", {"given": [0, 0, 0], "state": "none"}, "got text; expected numbers"),
        ("recurrent", {"given": [0, 0, 0], "state": [0, 0]}, "rows of 32 numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_json_is_refused_with_its_place(server, name, body, words):
    reply = request(server, f"/v1/models/{name}/sample", body)
    assert (reply.status, reply.error["reason"]) == (400, "INVALID_INPUT")
    assert words in reply.error["message"]


def test_the_lists_within_an_image_count_as_memory_and_not_as_rows():
    def measure(text, **limits):
        return list(parsing.measure(b'{"given": [%b]}' % text, Limits(max_call_rows=10, **limits)))

    image = json.dumps(np.zeros((520, 520, 1), int).tolist()).encode()
    assert measure(image)
    with pytest.raises(TooLarge, match="--max-total-bytes"):
        measure(image, max_total_bytes=1)
    with pytest.raises(TooLarge, match="--max-call-rows"):
        measure(b"[0]," * 520**2 + b"[0]")
    pixels = rows.read_rows("given", np.full((12, 2, 2), 255).tolist(), Limits(max_call_rows=10))
    assert rows.data_bytes(pixels) == 48


def inputs(form, **arrays):
    """The tensors, and the bytes that follow the JSON."""
    described, data = [], b""
    for name, cells in arrays.items():
        cells = cells.astype(np.int64) if cells.dtype == np.int8 else cells
        about = {"name": name, "datatype": DATATYPES[cells.dtype.kind], "shape": cells.shape}
        if form == "binary":
            described.append(binary(cells.nbytes, **about))
            data += cells.tobytes()
        else:
            described.append(tensor((cells.ravel() if form == "flat" else cells).tolist(), **about))
    return {"inputs": described}, data


@pytest.mark.parametrize("form", ["binary", "flat", "nested"])
@pytest.mark.parametrize("name", ["multi-choice", "mapping", "pixels"])
def test_open_inference_takes_shaped_tensors_and_masks(server, name, form):
    agent = AGENTS[name]
    seen, actions = agent.observations(2), agent.actions(2)
    mask = np.arange(sum(agent.counts))[None] != 1
    given = {f"given.{key}": x for key, x in seen.items()} if name == "mapping" else {"given": seen}
    found = outputs(infer(server, name, *inputs(form, values=actions, mask=mask, **given)))
    assert_near(np.array(found["log_prob"], float), agent.log_prob(actions, seen, mask=mask), 1e-4)


def test_open_inference_carries_the_state_into_a_trajectory(server):
    agent = AGENTS["recurrent"]
    seen, actions = agent.observations(5), agent.actions(5)
    state = np.array(
        [outputs(infer(server, "recurrent", *inputs("flat", given=seen[:1])))["state"]]
    )
    rest = {"values": actions[1:].astype(float), "given": seen[1:], "episode_start": STARTS[1:]}
    found = outputs(infer(server, "recurrent", *inputs("binary", state=state, **rest)))
    assert_near(found["log_prob"], agent.log_prob(actions, seen, episode_start=STARTS)[1:], 1e-4)


def test_open_inference_describes_each_input(server):
    def described(name):
        found = request(server, f"/v2/models/{name}/config").json["input"]
        return {t["name"]: (t["data_type"][5:], t["dims"][1:], t["optional"]) for t in found}

    assert described("mapping") == {
        "values": ("INT64", [3], True),
        "given.position": ("FP64", [3], False),
        "given.goal": ("INT64", [], False),
        "given.map": ("UINT8", [3, 5, 2], False),
        "given.clock": ("FP64", [1], False),
        "mask": ("BOOL", [6], True),
    }
    assert described("recurrent")["state"] == ("FP64", [32], True)
    assert described("deterministic") == {"given": ("FP64", [3], False)}
