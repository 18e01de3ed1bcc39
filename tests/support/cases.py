"""The reference cases: the subset in `tests/data`, and the rest where the full set exists."""

import json
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
_FULL_SET = ROOT.parent / "shared/reference"


def _cases(pattern, bases=(_FULL_SET, DATA)):
    found = (path.parent for base in bases for path in base.glob(f"{pattern}/expected.json"))
    return dict(sorted({path.name: path for path in found}.items()))


LM = _cases("lm/*")
TRANSFORMERS = _cases("transformers/*", [DATA])
HUB_MODELS = _cases("transformers/hub-*")
MIXTURE = _cases("mixture/*")
POLICY = _cases("policy/tf1-*")
SKLEARN = _cases("sklearn/*")
PUBLIC_AGENTS = _cases("policy-public/*")
AGENTS = _cases("agents/*", [DATA]) | _cases("policy/sb3-*") | PUBLIC_AGENTS
# These have the fields that `agent_records` checks.
ALGORITHMS = _cases("agents/reference/*", [DATA])
AGENT_VARIANTS = _cases("agents/variants/*", [DATA])


def expected(folder):
    return json.loads((folder / "expected.json").read_text(encoding="utf-8"))


def policy_flags(case):
    network = case["network"]
    flags = ["--layers", ",".join(network["layers"]), "--activation", network["activation"]]
    if "value_layers" in network:
        flags += ["--value-layers", ",".join(network["value_layers"])]
    if log_std := network.get("logstd_variable") or network.get("logstd_layer"):
        return [*flags, "--log-std", log_std]
    return [*flags, "--alpha", case["alpha"]]


def assert_near(actual, wanted, bound):
    """|difference| <= bound * max(1, |wanted|), with equal shapes, infinities and NaNs."""
    actual, wanted = np.asarray(actual, float), np.asarray(wanted, float)
    assert actual.shape == wanted.shape
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(actual[~finite], wanted[~finite])
    errors = np.abs(actual[finite] - wanted[finite]) / np.maximum(1, np.abs(wanted[finite]))
    assert np.all(errors <= bound), f"largest error {errors.max():.3g} is above {bound}"


def assert_policy_matches(client, name, case):
    scored = client.score(name, case["actions"], given=case["observations"])
    greedy = client.sample(name, given=case["observations"], greedy=True)
    assert_near(-scored.log_prob, case["neg_logp"], 1e-4)
    assert_near(greedy.actions, case["deterministic_action"], 1e-4)
    for result in (scored, greedy):
        assert_near(result.entropy, case["entropy"], 1e-4)
        if "value" in case:
            assert_near(result.state_value, case["value"], 1e-4)
        else:
            assert result.state_value is None


def assert_transformer_matches(client, model, case, bound):
    """Everything that transformers recorded of a model: texts, pairs and greedy draws."""
    for entries, values, given in (
        (case["texts"], "text", None),
        (case["pairs"], "value", [pair["given"] for pair in case["pairs"]]),
    ):
        by_text = client.score(model, [entry[values] for entry in entries], given)
        contexts = given and [entry["context_ids"][case["adds_start"] :] for entry in entries]
        by_ids = client.score(model, [entry["ids"] for entry in entries], contexts, end=False)
        assert by_ids.is_greedy.tolist() == [entry["is_greedy"] for entry in entries]
        for row, entry in enumerate(entries):
            wanted = [*entry["logprobs"], entry["end_logprob"]]
            assert by_text.token_ids[row].tolist() == [*entry["ids"], case["eos_id"]]
            assert_allclose(by_text.token_log_probs[row], wanted, rtol=0, atol=bound)
            assert_allclose(by_ids.token_log_probs[row], wanted[:-1], rtol=0, atol=bound)
            bits = -sum(wanted) / np.log(2) / len(entry[values].encode())
            assert_allclose(by_text.bits_per_byte[row], bits, rtol=bound)
    prompts = [entry["prompt"] for entry in case["greedy"]]
    drawn = client.sample(model, prompts, greedy=True, max_tokens=24, top_logprobs=5)
    assert drawn.is_greedy.all()
    for row, entry in enumerate(case["greedy"]):
        assert (drawn.token_ids[row].tolist(), drawn.values[row]) == (entry["ids"], entry["text"])
        assert drawn.top_token_ids[row][0].tolist() == entry["first_top"]["ids"]
        wanted = entry["first_top"]["logprobs"]
        assert_allclose(drawn.top_log_probs[row][0], wanted, rtol=0, atol=bound)
