"""The plain JSON routes: what they take, give and refuse, and the document that says so."""

import gzip
import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from openapi_spec_validator import validate

from tests.support import http, synthetic
from tests.support.cases import assert_near
from tests.support.http import HttpClient, request
from tests.support.synthetic import PETS

SCORE_PETS = "/v1/models/pets/score"
PET_ROWS = np.array([[3.5, 0], [18.0, 1], [np.nan, 0]])
OBSERVATION = [0.1, 0, 0, 0.1]


@pytest.fixture(scope="module")
def conforms(server):
    return http.schema_check(server)


@pytest.mark.parametrize(
    "values",
    [
        [[3.5, 0], [18, 1], [None, 0]],
        [{"weight": 3.5, "species": "cat"}, {"species": "dog", "weight": 18}, {"species": "cat"}],
        [{"Weight": w, "species": s, "id": 2**60} for w, s in ((3.5, 0), (18, "dog"), (None, 0))],
        {"species": ["cat", "dog", "cat"], "weight": [3.5, 18, None]},
    ],
    ids=["lists", "objects", "codes among labels", "columns"],
)
def test_rows_in_any_form(server, conforms, values):
    conforms("ScoreRequest", {"values": values})
    reply = request(server, SCORE_PETS, {"values": values})
    assert reply.headers["Content-Type"] == "application/json"
    assert_near(reply.json["log_prob"], PETS.log_prob(PET_ROWS), 1e-9)


@pytest.mark.parametrize("values", [[3.5, 0], {"weight": 3.5, "species": "cat"}])
def test_one_row_needs_no_list_around_it(server, values):
    reply = request(server, SCORE_PETS, {"values": values, "given": None})
    assert_near(reply.json["log_prob"], PETS.log_prob(PET_ROWS[:1]), 1e-9)


def test_a_number_in_a_column_of_numeric_labels_is_a_label(server):
    rows = [{"weight": 3.5, "class": label} for label in (1, 1.0, "1")]
    for values in (rows, rows[:1], rows[1:2]):
        found = request(server, "/v1/models/classes/score", {"values": values}).json["log_prob"]
        assert_near(found, PETS.log_prob(PET_ROWS[[0] * len(values)]), 1e-9)


def test_nan_is_null_and_an_infinity_is_a_string(server):
    rows = {"weight": [3.5, 3.5], "species": ["dodo", "cat"]}
    found = request(server, "/v1/models/pets/responsibilities", {"values": rows}).json
    assert (found["log_prob"][0], found["responsibilities"]) == ("-Infinity", [[None] * 2, [1, 0]])


@pytest.mark.parametrize(
    ("model", "method", "body"),
    [
        ("lm", "score", {"values": ["And God said", "null é 🙂"], "end": [True, False]}),
        ("lm", "score", {"values": "said", "given": "And God", "end": False}),
        ("lm", "sample", {"given": [[5, 6], []], "n": 2, "top_k": 9, "max_tokens": 5, "seed": 1}),
        ("lm", "score", {"values": ["And God", ""], "end": False, "top_logprobs": 2}),
        ("lm", "sample", {"n": 3, "seed": 1, "top_logprobs": 3, "stop": "the"}),
        ("lm", "sample", {"n": 3, "seed": 1, "stop": ["the", ","]}),
        ("iris", "score", {"values": [6.1, 2.9, None, 1.6]}),
        ("iris:1", "sample", {"seed": 2, "n": 9000}),
        ("iris", "responsibilities", {"values": [[6.1, 2.9, None, 1.6]], "impute": True}),
        ("cartpole", "score", {"values": [0, 1], "given": OBSERVATION, "mask": [True, False]}),
        ("cartpole", "sample", {"given": OBSERVATION, "temperature": 2, "seed": 3}),
    ],
)
def test_every_result_is_that_of_grpc(server, client, conforms, model, method, body):
    conforms(f"{method.title()}Request", body)
    wanted = getattr(client, method)(model, **body)
    found = getattr(HttpClient(server), method)(model, **body)
    present = {name for name, value in vars(wanted).items() if value is not None}
    assert present == {name for name, value in vars(found).items() if value is not None}
    for name in present:
        np.testing.assert_equal(getattr(found, name), getattr(wanted, name), name)
    if body.get("n", 1) < 100:
        reply = request(server, f"/v1/models/{model}/{method}", body)
        conforms(f"{method.title()}Response", reply.json)


def test_a_large_call_goes_in_and_comes_out_in_pieces(server):
    key = synthetic.MIXTURES["diagonal"]
    rows = key.rows(30_000, gaps=0.001)
    found = HttpClient(server).responsibilities("mix-diagonal", rows, impute=True)
    assert_near(found.log_prob[::97], key.log_prob(rows[::97]), 1e-9)
    assert_array_equal(found.imputed[~np.isnan(rows)], rows[~np.isnan(rows)])


@pytest.mark.parametrize("seed", [2**53 + 1, 2**64 - 1])
@pytest.mark.parametrize("form", [int, str])
def test_a_large_seed_comes_back_as_it_was_sent(server, client, seed, form):
    found = request(server, "/v1/models/iris/sample", {"seed": form(seed)}).json
    assert found["seed"] == form(seed)
    assert_array_equal(found["values"], client.sample("iris", seed=seed).values)
    streamed = request(server, "/v1/models/lm/sample", {"seed": form(seed), "stream": True})
    assert {data["seed"] for _, data in streamed.events} == {form(seed)}


def test_concurrent_callers_get_their_own_answers_and_are_counted(server, client):
    def call(seed):
        body = {"given": [seed / 50, 0, 0, 0], "seed": 2**60 + seed}
        return request(server, "/v1/models/cartpole/sample", body).json

    labels = {"route": "/v1/models/{model}/sample", "status": "200"}
    responses = server.metric("probserve_http_responses_total", **labels)
    counted = request(server, "/v1/stats").json["requests"]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(call, range(100)))
    assert request(server, "/v1/stats").json["requests"] == counted + 100
    assert server.metric("probserve_requests_total") == counted + 100
    assert server.metric("probserve_http_responses_total", **labels) == responses + 100
    for seed, found in enumerate(answers):
        alone = client.sample("cartpole", [seed / 50, 0, 0, 0], seed=2**60 + seed)
        assert (found["seed"], found["actions"]) == (alone.seed, alone.actions.tolist())
        assert_near(found["log_prob"], alone.log_prob, 1e-5)


def test_tokens_come_as_events_and_the_last_says_done(server, client, conforms):
    body = {"given": "And God said", "n": 2, "seed": 5, "max_tokens": 12}
    reply = request(server, "/v1/models/lm/sample", body | {"stream": True})
    assert reply.headers["Content-Type"] == "text/event-stream"
    *steps, last = reply.events
    assert last == ("done", {"seed": 5, "tokens": [], "version": 1})
    assert {name for name, _ in steps} == {"message"}
    conforms("SampleEvent", steps[0][1])
    tokens = [token for _, data in steps for token in data["tokens"]]
    for row, ids in enumerate(client.sample("lm", **body).token_ids):
        assert [token["token_id"] for token in tokens if token["row"] == row] == ids.tolist()


BODY = b'{"values": [3.5, 0]}'


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"\xef\xbb\xbf" + BODY + b"\r\n", {}),
        (BODY, {"Content-Type": "application/x-www-form-urlencoded"}),
        (gzip.compress(BODY), {"Content-Encoding": "GZIP"}),
        (zlib.compress(BODY), {"Content-Encoding": "deflate"}),
        ((BODY[:5], b" "[:0], BODY[5:], b" " * 300_000), {}),
        (BODY, {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}),
    ],
    ids=["saved on Windows", "curl -d", "gzip", "deflate", "chunked", "Java's client"],
)
def test_bodies_as_real_clients_send_them(server, body, headers):
    reply = request(server, SCORE_PETS, body, headers)
    assert_near(reply.json["log_prob"], PETS.log_prob(PET_ROWS[:1]), 1e-9)


def test_sample_needs_no_body(server):
    assert len(request(server, "/v1/models/iris/sample", method="POST").json["values"][0]) == 4


def test_pipelined_requests_are_answered_in_order(server):
    bodies = [json.dumps({"seed": seed}).encode() for seed in range(40)]
    data = b"".join(http.head("/v1/models/iris/sample", len(body)) + body for body in bodies)
    with http.open_socket(server, data) as peer, peer.makefile("rb") as stream:
        for seed in range(40):
            lines = list(iter(stream.readline, b"\r\n"))
            (size,) = (int(line[15:]) for line in lines if line.startswith(b"Content-Length:"))
            assert json.loads(stream.read(size))["seed"] == seed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "body", "words", "details"),
    [
        ("pets/score", b'{"values": [1, 0],}', "line 1 column 18", {}),
        ("pets/score", b'{"values": [NaN, 0]}', "A missing cell is null", {}),
        ("pets/score", b'{"values": [1e999, 0]}', "not valid JSON", {}),
        ("pets/score", b'{"values": "\xff"}', "not valid JSON", {}),
        ("pets/score", b'{"values": "\\ud800"}', "not valid JSON", {}),
        ("pets/score", b"[" * 50_000, "not valid JSON", {}),
        ("pets/score", b'{"values": %b}' % (b"[" * 900 + b"]" * 900), "a list", {"row": 0}),
        ("iris/sample", b'{"n": %b}' % (b"[" * 990 + b"]" * 990), "whole", {"field": "n"}),
        ("pets/score", [[1, 0]], "expected a JSON object", {}),
        ("pets/score", {}, "missing", {"field": "values"}),
        ("pets/score", {"values": []}, "empty", {"field": "values"}),
        ("pets/score", {"values": {}}, "absent", {"field": "values"}),
        ("pets/score", {"values": [[1, 0], ["1.5", 0]]}, 'column 0 is "1.5"', {"row": 1}),
        ("pets/score", {"values": [[1, 0], [1.5]]}, "row 1 has 1 numbers", {"row": 1}),
        ("pets/score", {"values": [[1, 0], [1]]}, "row 1 has 1 numbers", {"row": 1}),
        ("pets/score", {"values": [[1, 0], None]}, "item 1 is null", {"row": 1}),
        ("pets/score", {"values": [1.5, "cat"]}, "objects by column name", {"row": 1}),
        ("pets/score", {"values": [{"weight": ["1"], "species": 0}]}, "a list", {"row": 0}),
        ("pets/score", {"values": [{"weight": [1], "species": 0}]}, "'weight' has shape", {}),
        ("pets/score", {"values": [{"weight": 1, "species": "emu"}]}, "cat, dog", {"row": 0}),
        ("pets/score", {"values": {"weight": [1, 1], "species": [True, 2]}}, "cat", {"row": 0}),
        ("pets/score", {"values": {"weight": [1, 2], "species": [0]}}, "length", {}),
        ("lm/score", {"values": ["a", None]}, "item 1 is null", {"field": "values"}),
        ("lm/score", {"values": [[1], [2**64 - 1, 1]]}, "token id", {"row": 1}),
        ("lm/score", {"values": "a", "end": "no"}, "flags", {"field": "end"}),
        ("lm/score", {"values": "a", "stream": True}, "no such option", {"field": "stream"}),
        ("lm/sample", {"stream": "yes"}, "true or false", {"field": "stream"}),
        ("lm/sample", {"stream": True, "top_k": 0}, "1 or more", {"field": "top_k"}),
        ("lm/sample", {"temprature": 1}, "temperature", {"field": "temprature"}),
        ("lm/sample", {"values": "a"}, "no such option", {"field": "values"}),
        ("lm/sample", {"stop": ["a", 1]}, "a list of strings", {"field": "stop"}),
        ("lm/score", {"values": "a", "stop": "a"}, "no such option", {"field": "stop"}),
        ("lm/score", {"values": "a", "stride": 4}, "no such option", {"field": "stride"}),
        ("lm/sample", {"n": "5"}, "whole number", {"field": "n"}),
        ("lm/sample", {"n": 1.5}, "whole number", {"field": "n"}),
        ("lm/sample", {"n": True}, "whole number", {"field": "n"}),
        ("lm/sample", {"greedy": 1}, "true or false", {"field": "greedy"}),
        ("lm/sample", {"seed": -1}, "whole number", {"field": "seed"}),
        ("lm/sample", {"seed": 2**64}, "whole number", {"field": "seed"}),
        ("lm/sample", {"seed": 1e18}, "whole number", {"field": "seed"}),
        ("iris/sample?key=a&seed=7", {}, "in the JSON body", {"field": "seed"}),
        ("iris/sample", {"temperature": 2}, "no such option", {"field": "temperature"}),
        ("iris/responsibilities", {"values": [1] * 4, "given": [1] * 4}, "no such", {}),
        ("cartpole/sample", {"given": OBSERVATION, "mask": {"a": 1}}, "flags", {"field": "mask"}),
        ("cartpole/sample", {"given": [0, None, 0, 0]}, "finite", {"field": "given", "row": 0}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_is_refused_with_its_cause(server, path, body, words, details):
    def refused():
        return server.metric("probserve_errors_total", model=model, code="InvalidArgument")

    model = path.partition("/")[0]
    before, reply = refused(), request(server, f"/v1/models/{path}", body)
    assert (reply.status, reply.error["reason"]) == (400, "INVALID_INPUT")
    assert words in reply.error["message"]
    assert details.items() <= reply.error["details"].items()
    assert refused() == before + 1


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "reason"),
    [
        ("/v1/models/nobody/sample", {}, {}, 404, "MODEL_NOT_FOUND"),
        ("/v1/models/%ff%00%0a/sample", {}, {}, 404, "MODEL_NOT_FOUND"),
        ("/v1/models/iris:9", None, {}, 404, "VERSION_NOT_FOUND"),
        ("/v1/models/iris/predict", {}, {}, 404, "NO_ROUTE"),
        ("/v1/models/iris/sample", None, {}, 405, "WRONG_METHOD"),
        ("/v1/models/lm/responsibilities", {"values": "a"}, {}, 400, "UNSUPPORTED_METHOD"),
        ("/v1/models/iris/sample", {"stream": True}, {}, 400, "UNSUPPORTED_METHOD"),
        ("/v1/models/iris/sample", {"n": 100_001}, {}, 413, "CALL_TOO_LARGE"),
        ("/v1/models/iris/sample", {}, {"Content-Encoding": "br"}, 415, "UNIMPLEMENTED"),
        ("/v1/models/iris/sample", {}, {"Content-Encoding": "gzip"}, 400, "INVALID_INPUT"),
        ("/v1/models/iris/sample", {}, {"Request-Timeout": "nan"}, 400, "INVALID_INPUT"),
        ("/v1/models/iris/sample", {}, {"Request-Timeout": "1e-9"}, 504, "DEADLINE_EXCEEDED"),
        ("/v1/models/iris/sample", {}, {"Origin": "https://a.test"}, 403, "ORIGIN_NOT_ALLOWED"),
        ("/v1/models", None, {"X-Long": "x" * 9000}, 400, "INVALID_INPUT"),
    ],
)
def test_each_refusal_has_its_status(server, conforms, path, body, headers, status, reason):
    reply = request(server, path, body, headers)
    assert (reply.status, reply.error["code"], reply.error["reason"]) == (status, status, reason)
    conforms("Error", reply.json)


def test_a_limit_comes_with_its_figures(server):
    error = request(server, "/v1/models/iris/sample", {"n": 100_001}).error
    limit = {"size": 100_001, "unit": "rows", "limit": 100_000, "flag": "--max-call-rows"}
    assert (error["status"], error["details"]) == ("RESOURCE_EXHAUSTED", limit)


def test_descriptions(server, client, conforms):
    listing, pets = (request(server, path).json for path in ("/v1/models", "/v1/models/pets"))
    conforms("ListModelsResponse", listing)
    conforms("GetModelResponse", pets)
    names = [model.name for model in client.models()]
    assert [m["name"] for m in listing["models"]] == [m["id"] for m in listing["data"]] == names
    (version,) = pets["versions"]
    assert (pets["id"], version["version"], version["kind"]) == ("pets", 1, "mixture")
    assert version["values"]["columns"][1]["labels"] == ["cat", "dog", "dodo"]
    assert pets["limits"]["max_rows"] == 100_000


def test_the_openapi_document_is_valid_and_true_of_every_route(server, conforms):
    document = request(server, "/openapi.json").json
    validate(document)
    bodies = {name: {"values": [1, 2, 3, 4]} for name in ("Score", "Responsibilities")}
    bodies["Completion"] = {"model": "lm"}
    for template, operations in document["paths"].items():
        ((method, operation),) = operations.items()
        body = bodies.get(operation["operationId"], {}) if method == "post" else None
        reply = request(server, template.format(model="iris", version=1), body)
        assert reply.status == 200, template
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        conforms(schema["$ref"].rpartition("/")[2], reply.json)
    with pytest.raises(jsonschema.ValidationError):
        conforms("SampleRequest", {"n": "5"})
