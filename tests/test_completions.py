"""`/v1/completions`, against the Transformers' references and the native calls."""

import json
from itertools import accumulate

import numpy as np
import pytest

from probserve_server.models.calls import Texts
from probserve_server.transport.codecs.completions import spans
from tests.support import cases, http
from tests.support.cases import assert_near
from tests.support.memory import wait_until_nothing_is_held
from tests.support.server import wait_for

PATH = "/v1/completions"
COLUMNS = ("tokens", "token_logprobs", "text_offset", "top_logprobs")
AS_THE_HARNESS_ASKS = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0, "seed": 1234}
ENDLESS = {"model": "lm", "prompt": "And", "n": 40, "max_tokens": 2000, "temperature": 1000}


@pytest.fixture
def complete(server):
    def call(model, **body):
        reply = http.request(server, PATH, {"model": model, **body})
        assert reply.status == 200, reply.body
        return reply.json

    return call


@pytest.fixture(scope="module")
def conforms(server):
    return http.schema_check(server)


def reference(name):
    return cases.expected(cases.TRANSFORMERS[name])


def chunks_of(reply):
    *events, last, rest = reply.body.decode().split("\n\n")
    assert (reply.headers["Content-Type"], last, rest) == ("text/event-stream", "data: [DONE]", "")
    return [http.strict_json(event.removeprefix("data: ")) for event in events]


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_echoed_ids_have_the_references_log_probabilities(complete, name):
    rows = reference(name)["pairs"] + reference(name)["texts"]
    prompts = [row["context_ids"] + row["ids"] for row in rows]
    found = complete(name, prompt=prompts, **AS_THE_HARNESS_ASKS)
    for index, (row, choice) in enumerate(zip(rows, found["choices"], strict=True)):
        own, start = choice["logprobs"], len(row["context_ids"])
        assert (choice["index"], own["token_logprobs"][0], own["top_logprobs"][0]) == (
            index,
            None,
            None,
        )
        assert_near(own["token_logprobs"][start:-1], row["logprobs"], 1e-4)
    assert found["usage"]["prompt_tokens"] == sum(map(len, prompts))
    assert found["usage"]["completion_tokens"] == len(rows)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_greedy_continuation_is_drawn_and_is_then_seen_to_be_greedy(complete, name):
    case = reference(name)["greedy"][0]
    found = complete(name, prompt=case["prompt"], temperature=0, max_tokens=len(case["ids"]))
    assert [(c["text"], c["logprobs"]) for c in found["choices"]] == [(case["text"], None)]
    assert (found["model"], found["object"]) == (f"{name}:1", "text_completion")

    start, ids = len(case["context_ids"]), case["context_ids"] + case["ids"]
    own = complete(name, prompt=[*ids, 5], echo=True, logprobs=5, max_tokens=0)["choices"][0][
        "logprobs"
    ]
    pairs = zip(own["token_logprobs"][start:], own["top_logprobs"][start:], strict=True)
    assert [chosen == max(top.values()) for chosen, top in pairs] == [True] * len(case["ids"]) + [
        False
    ]


@pytest.mark.parametrize(
    ("model", "prompt"),
    [("gpt2", "naïve 日本語 🙂"), ("llama", " The river"), ("lm", "And  God xyzzy"), ("lm", "")],
)
def test_an_echo_is_the_prompt_as_sent_and_offsets_find_each_token(complete, model, prompt):
    body = {"prompt": prompt, "max_tokens": 6, "temperature": 0, "logprobs": 0}
    (alone,), (echoed,) = (complete(model, **body, echo=e)["choices"] for e in (False, True))
    assert echoed["text"] == prompt + alone["text"]
    for choice in (alone, echoed):
        for token, log_prob, at, top in zip(*map(choice["logprobs"].get, COLUMNS), strict=True):
            assert choice["text"].startswith((token, token.replace("<UNK>", "xyzzy")), at)
            assert top == (None if log_prob is None else {token: log_prob})


def test_choices_are_samples_draws_and_an_lstms_words_carry_their_spaces(complete, client):
    prompts, options = ["And God said", "Amen "], {"n": 3, "seed": 7, "top_p": 0.9, "stop": "the"}
    wanted = client.sample("lm", prompts, max_tokens=16, top_logprobs=2, **options)
    found = complete("lm", prompt=prompts, logprobs=2, **options)
    leads = [" "] * 3 + [""] * 3
    texts = [text and lead + text for lead, text in zip(leads, wanted.values, strict=True)]
    assert [choice["text"] for choice in found["choices"]] == texts
    reasons = np.where(wanted.finished | wanted.stopped, "stop", "length").tolist()
    assert [choice["finish_reason"] for choice in found["choices"]] == reasons
    assert set(reasons) == {"stop", "length"}
    first = found["choices"][0]["logprobs"]
    assert_near(first["token_logprobs"], wanted.token_log_probs[0], 1e-5)
    assert list(first["top_logprobs"][0])[:2] == [f" {word}" for word in wanted.top_tokens[0][0]]
    made = sum(map(len, wanted.token_ids))
    assert found["usage"] == {
        "prompt_tokens": 4,
        "completion_tokens": made,
        "total_tokens": made + 4,
    }


def test_the_closing_token_is_listed_and_is_no_part_of_the_text(complete):
    """lm-evaluation-harness drops the last entry, whatever was drawn."""
    (choice,) = complete("lm", prompt="Amen .", **AS_THE_HARNESS_ASKS)["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("Amen .", "stop")
    assert choice["logprobs"]["tokens"] == ["Amen", " .", " <S>"]
    assert choice["logprobs"]["text_offset"] == [0, 4, 6]


def test_of_two_alternatives_with_one_text_the_likelier_keeps_the_key():
    top = spans.Top(np.array([[7, 8, 9]]), np.array([[-1.0, -2, -3]]), Texts("aab"))
    for chosen, log_prob in ((8, -2.0), (5, -9.0)):
        span = spans.of_text("a", spans.Tokens([chosen], [log_prob], ["a"], top), 0, "", "")
        assert list(span.alternatives()) == [{"a": -1, "b": -3}]


@pytest.mark.parametrize(
    "body",
    [
        {"model": "gpt2", "prompt": ["The house was", "日本"], "stop": ["er", "J"], "echo": True},
        {"model": "llama", "prompt": [[1, 300, 301]]},
        {"model": "lm", "prompt": ["And God said", ""], "stop": ["of the", "ORD"], "echo": True},
        {"model": "lm", "prompt": [5, 6], "max_tokens": 0, "echo": True},
    ],
)
def test_a_stream_adds_up_to_the_whole_answer(server, complete, conforms, body):
    body = body | {"n": 4, "seed": 3, "logprobs": 2}
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    conforms("CompletionRequest", body | streaming)
    wanted = complete(**body)
    *chunks, last = chunks_of(http.request(server, PATH, body | streaming))
    for document in (wanted, chunks[0], last):
        conforms("CompletionResponse", document)
    assert (last["choices"], last["usage"]) == ([], wanted["usage"])
    assert {(chunk["id"], chunk["usage"]) for chunk in chunks} == {(last["id"], None)}
    for whole in wanted["choices"]:
        parts = [c for chunk in chunks for c in chunk["choices"] if c["index"] == whole["index"]]
        assert "".join(part["text"] for part in parts) == whole["text"]
        reasons = [part["finish_reason"] for part in parts]
        assert reasons == [None] * (len(parts) - 1) + [whole["finish_reason"]]
        joined = {name: [x for p in parts for x in p["logprobs"][name]] for name in COLUMNS}
        assert joined["text_offset"] == whole["logprobs"]["text_offset"]
        numbers = (np.array(own["token_logprobs"], float) for own in (joined, whole["logprobs"]))
        assert_near(*numbers, 1e-5)


def test_a_large_answer_comes_in_pieces(server, complete):
    words = ["And", "God", "said"] * 100
    found = complete("lm", prompt=" ".join(words), echo=True, logprobs=20, max_tokens=0, n=2)
    for choice in found["choices"]:
        own = choice["logprobs"]
        assert own["text_offset"] == [0, *accumulate(map(len, own["tokens"][:-1]))]
        assert all(20 <= len(top) <= 21 for top in own["top_logprobs"])
        assert len(own["top_logprobs"]) == len(words)
    wait_until_nothing_is_held(server)


def test_defaults_that_do_nothing_are_accepted(complete):
    body = {"prompt": "And", "seed": 1, "n": 2}
    idle = {"frequency_penalty": 0.0, "presence_penalty": 0, "logit_bias": {}, "best_of": 2}
    idle |= {"user": "ada", "suffix": None, "stop": [], "logprobs": None, "stream": False}
    assert complete("lm", **body, **idle)["choices"] == complete("lm", **body)["choices"]


@pytest.mark.parametrize(
    ("body", "status", "code", "param"),
    [
        ({"frequency_penalty": 0.5}, 400, "invalid_input", "frequency_penalty"),
        ({"logit_bias": {"5": 1}}, 400, "invalid_input", "logit_bias"),
        ({"suffix": "."}, 400, "invalid_input", "suffix"),
        ({"best_of": 3}, 400, "invalid_input", "best_of"),
        ({"messages": []}, 400, "invalid_input", "messages"),
        ({"stream_options": {"include_usage": True}}, 400, "invalid_input", "stream_options"),
        ({"model": None}, 400, "invalid_input", "model"),
        ({"prompt": []}, 400, "invalid_input", "prompt"),
        ({"prompt": ["a", [1]]}, 400, "invalid_input", "prompt"),
        ({"prompt": [1, 2.5]}, 400, "invalid_input", "prompt"),
        ({"prompt": [1, 10**6], "echo": True}, 400, "invalid_input", "prompt"),
        ({"prompt": [-1], "stream": True}, 400, "invalid_input", "prompt"),
        ({"logprobs": True}, 400, "invalid_input", "logprobs"),
        ({"logprobs": 257}, 400, "invalid_input", "logprobs"),
        ({"max_tokens": -1}, 400, "invalid_input", "max_tokens"),
        ({"temperature": -1}, 400, "invalid_input", "temperature"),
        ({"stop": [1]}, 400, "invalid_input", "stop"),
        ({"stop": "", "echo": True, "stream": True}, 400, "invalid_input", "stop"),
        (
            {"max_tokens": 300, "echo": True, "stream": True},
            400,
            "context_length_exceeded",
            "prompt",
        ),
        ({"prompt": [5] * 300, "max_tokens": 0}, 400, "context_length_exceeded", "prompt"),
        ({"model": "iris"}, 400, "unsupported_method", None),
        ({"model": "nobody"}, 404, "model_not_found", None),
        ({"n": 2**63, "prompt": ["a", "b"], "max_tokens": 0}, 413, "call_too_large", None),
        (
            {"prompt": [5] * 99, "n": 99_999, "max_tokens": 0, "echo": True},
            413,
            "call_too_large",
            None,
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refusal_names_its_member(server, conforms, body, status, code, param):
    reply = http.request(server, PATH, {"model": "gpt2", "prompt": "a"} | body)
    conforms("CompletionError", reply.json)
    assert (reply.status, reply.error["code"], reply.error["param"]) == (status, code, param)
    assert param is None or reply.error["message"].startswith(f"{param}: ")


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_that_leaves_cancels_the_draw_and_holds_nothing(server, stream):
    def counts():
        own = {"model": "lm", "method": "sample"}
        cancelled = server.metric("probserve_errors_total", **own, code="Canceled")
        return server.metric("probserve_requests_total", **own), cancelled

    started, cancelled = counts()
    with http.start_call(server, PATH, ENDLESS | {"stream": stream, "echo": stream}):
        wait_for(lambda: counts()[0] > started)
    wait_for(lambda: counts()[1] == cancelled + 1)
    wait_until_nothing_is_held(server)


def test_a_deadline_ends_a_stream_with_an_error_and_no_done(server):
    body = ENDLESS | {"stream": True}
    reply = http.request(server, PATH, body, {"Request-Timeout": "0.3"})
    last = reply.body.decode().removesuffix("\n\n").rpartition("data: ")[2]
    assert json.loads(last)["error"]["code"] == "deadline_exceeded"
    wait_until_nothing_is_held(server)
