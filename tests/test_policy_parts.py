"""Every head and encoder, and the LSTM, against the answer keys."""

import json

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from probserve import Error
from probserve_server import load
from probserve_server.bundle.reading import Bundle
from probserve_server.compute.devices import choose_device
from probserve_server.engine import grouping
from probserve_server.errors import InvalidField
from probserve_server.models.calls import SAMPLE, SCORE, Call, Columns
from probserve_server.models.kinds import load_model
from probserve_server.models.policy.spec import PolicySpec
from tests.support.cases import assert_near
from tests.support.synthetic_policies import AGENTS, HIGH, LOW, Agent, take

POINTS = ("deterministic", "argmax")
SCORING = [name for name in AGENTS if name not in POINTS]
DISCRETE = [name for name, agent in AGENTS.items() if agent.counts]


def random_masks(agent, rows):
    rng, parts = np.random.default_rng(3), []
    for count in agent.counts:
        parts.append(part := rng.random((rows, count)) < 0.5)
        part[np.arange(rows), rng.integers(count, size=rows)] = True
    return np.hstack(parts)


@pytest.mark.parametrize("name", AGENTS)
def test_greedy_actions(client, name):
    agent = AGENTS[name]
    given = agent.observations(40)
    drawn = client.sample(name, given, greedy=True)
    assert_near(drawn.actions, agent.greedy(given), 1e-5)
    assert drawn.actions.dtype == (np.int64 if agent.counts else np.float32)
    assert not drawn.sampling_log_prob.any()


@pytest.mark.parametrize("name", SCORING)
def test_scores_and_what_comes_with_them(client, name):
    agent = AGENTS[name]
    given, actions = agent.observations(40), agent.actions(40)
    scored = client.score(name, actions, given)
    assert_near(scored.log_prob, agent.log_prob(actions, given), 1e-4)
    wanted = dict.fromkeys(("entropy", "q_values", "state_value"))
    if agent.counts:
        wanted["entropy"] = sum(stats.entropy(np.exp(p), axis=1) for p in agent.log_probs(given))
    elif "squashed" not in name:
        wanted["entropy"] = np.broadcast_to(agent.normal(given).entropy(), (40, 2)).sum(axis=1)
    if name.startswith("q-"):
        wanted["q_values"] = agent.forward(given)[1]
    elif "action_critics" in agent.fields:
        wanted["q_values"] = agent.q_values(given, actions)
    elif "critic_hidden" in agent.fields:
        wanted["state_value"] = agent.state_value(given)
    assert {key for key in wanted if getattr(scored, key) is None} == {
        key for key, value in wanted.items() if value is None
    }
    for key, value in wanted.items():
        if value is not None:
            assert_near(getattr(scored, key), value, 1e-5)


@pytest.mark.parametrize("name", DISCRETE)
def test_masks(client, name):
    agent = AGENTS[name]
    given, actions, mask = agent.observations(40), agent.actions(40), random_masks(agent, 40)
    greedy = client.sample(name, given, greedy=True, mask=mask)
    assert_array_equal(greedy.actions, agent.greedy(given, mask))
    assert (greedy.actions != agent.greedy(given)).any()
    if name not in POINTS:
        scored = client.score(name, actions, given, mask=mask)
        assert_near(scored.log_prob, agent.log_prob(actions, given, mask=mask), 1e-4)
        assert 0 < np.isneginf(scored.log_prob).sum() < 40


@pytest.mark.parametrize("name", POINTS)
def test_a_deterministic_policy_has_one_action_and_no_score(client, name):
    agent = AGENTS[name]
    given = agent.observations(3)
    drawn = client.sample(name, given, n=2)
    assert_near(drawn.values, agent.greedy(given).repeat(2, axis=0), 1e-5)
    assert (drawn.log_prob.any(), drawn.sampling_log_prob.any(), drawn.entropy) == (0, 0, None)
    with pytest.raises(Error, match="has no method score; a deterministic policy has no") as error:
        client.score(name, agent.actions(3), given)
    assert error.value.code is grpc.StatusCode.FAILED_PRECONDITION


def test_a_squashed_density_is_finite_on_the_bounds_and_0_beyond(client):
    """0.4 is a little below its float32, and the third row is one rounding above it."""
    agent, above = AGENTS["squashed"], float(np.nextafter(HIGH[0], 1))
    given = agent.observations(1)
    actions = [[0.4, 2], [float(HIGH[0]), 2], [above, 2], [0.4001, 5], [0, 1.999], [1e300, 5]]
    scored = client.score("squashed", actions, given)
    edge = np.arctanh(1 - 2.0**-23)
    wanted = agent.normal(given).logpdf([edge, -edge]) - np.log(1e-6 * (HIGH - LOW) / 2)
    assert_near(scored.log_prob, [wanted.sum()] * 3 + [-np.inf] * 3, 1e-5)
    assert_near(scored.q_values[5], agent.q_values(given, np.array([[HIGH[0], 5]]))[0], 1e-5)


def test_draws_that_saturate_lie_on_the_bounds_and_score_as_they_were_drawn(client):
    given = AGENTS["squashed"].observations(1)
    drawn = client.sample("squashed", given, n=200, temperature=1e4, seed=0)
    assert (drawn.values.min(axis=0) == LOW).all()
    assert (drawn.values.max(axis=0) == HIGH).all()
    assert_near(client.score("squashed", drawn.values, given).log_prob, drawn.log_prob, 1e-5)


def test_rows_may_be_shaped_flat_or_alone_and_images_either_way_round(client):
    def scores(name, given, rows=slice(None)):
        return client.score(name, AGENTS[name].actions(2)[rows], given).log_prob

    boxes, images = (AGENTS[name].observations(2) for name in ("squashed", "pixels"))
    for name, usual, others in (
        ("squashed", boxes, [boxes.reshape(2, 6)]),
        ("pixels", images, [images.transpose(0, 3, 1, 2), images.astype(float)]),
    ):
        for given in (usual, *others):
            assert_near(scores(name, given), scores(name, usual), 1e-5)
            assert_near(scores(name, given[1], [1]), scores(name, usual)[1:], 1e-5)


def test_a_mapping_is_read_by_key_and_may_hold_more(client):
    agent = AGENTS["mapping"]
    given, actions = agent.observations(5), agent.actions(5)
    shuffled = {"unused": np.zeros(5), **dict(reversed(given.items()))}
    assert_near(
        client.score("mapping", actions, shuffled).log_prob, agent.log_prob(actions, given), 1e-5
    )


_MAPPING, _IMAGE = (AGENTS[name].observations(2) for name in ("mapping", "pixels"))


@pytest.mark.parametrize(
    ("name", "given", "options", "message"),
    [
        ("squashed", np.zeros((3, 2)), {}, r"given: got shape \[3, 2\]; expected \[2, 3\], rows"),
        ("q-epsilon", 7, {}, "given: row 0 is 7; expected a whole number from 0 to 6"),
        ("q-epsilon", [1, 0.5], {}, "given: row 1 is 0.5; expected a whole number"),
        ("q-epsilon", 1, {"temperature": 2}, "temperature: .* has no such option"),
        ("q-boltzmann", [2, 2, 3], {}, "row 0, column 1 is 2; expected a whole number from 0 to 1"),
        ("multi-choice", [0, 1, 2, 0], {}, "column 2 is 2; expected true or false"),
        ("multi-choice", [0] * 4, {"mask": [1, 1, 1, 0] + [1] * 4}, "row 0, part 1 is all false"),
        ("pixels", _IMAGE / 255, {}, "expected a whole number from 0 to 255, not yet scaled"),
        ("pixels", _IMAGE.astype(int) + 256, {}, "expected a whole number from 0 to 255"),
        ("pixels", _IMAGE.reshape(2, -1), {}, r"expected an image of \[44, 52, 2\] or \[2, 44"),
        ("pixels", _IMAGE.swapaxes(1, 2), {}, r"got shape \[2, 52, 44, 2\]; expected an image"),
        ("mapping", np.zeros(38), {}, "expected a mapping with the keys 'position', 'goal'"),
        ("mapping", {"goal": [1]}, {}, "given: 'position' is missing"),
        ("mapping", _MAPPING | {"goal": [1, 4]}, {}, "given: in 'goal', row 1 is 4; expected"),
        ("mapping", _MAPPING | {"clock": [[1], [2, 3]]}, {}, "in 'clock', expected numbers of one"),
        ("mapping", _MAPPING | {"goal": [1]}, {}, "'goal' has 1 rows, but 'position' has 2"),
        ("recurrent", [0, 0, 0], {"state": np.zeros(16)}, "state: .* expected rows of 32 numbers"),
        ("recurrent", [0, 0, 0], {"state": np.zeros((2, 32))}, "state: got 2 rows for 1 of given"),
        ("recurrent", [0, 0, 0], {"state": np.full(32, 1e39)}, "state: row 0, column 0 is 1e"),
        ("deterministic", [0, 0, 0], {"temperature": 2}, "temperature: .* has no such option"),
        ("deterministic", [1e39, -1e39, 0], {}, "given: row 0 is so large"),
        ("noisy", [0, 0, 0], {"state": np.zeros(32)}, "state: .* has no such option"),
        ("squashed-gsde", [1e39, -1e39, 0], {}, "given: row 0 is so large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(client, name, given, options, message):
    with pytest.raises(Error, match=message) as error:
        client.sample(name, given, **options)
    assert error.value.code is grpc.StatusCode.INVALID_ARGUMENT


def test_a_trajectory_scores_alike_in_one_call_in_two_and_step_by_step(client):
    """At 120 rows it takes several of the engine's steps."""
    agent, starts = AGENTS["recurrent"], np.isin(np.arange(120), [0, 5, 6, 96])
    given, actions = agent.observations(120), agent.actions(120)
    wanted = agent.log_prob(actions, given, episode_start=starts)
    whole = client.score("recurrent", actions, given, episode_start=starts)
    assert_near(whole.log_prob, wanted, 1e-4)
    assert_near(whole.state_value, agent.state_value(given, starts), 1e-5)
    rest = client.score(
        "recurrent", actions[50:], given[50:], episode_start=starts[50:], state=whole.state[49]
    )
    assert_near(rest.log_prob, wanted[50:], 1e-4)
    state = None
    for row in range(9):
        state = None if starts[row] else state
        scored = client.score("recurrent", actions[row], given[row], state=state)
        assert_near(scored.log_prob, wanted[row : row + 1], 1e-4)
        state = client.sample("recurrent", given[row], state=state).state
        assert_near(state, whole.state[row : row + 1], 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episode_start": [True]}, "episode_start: got 1 flags for 2 rows"),
        ({"episode_start": [0, 0], "state": np.zeros((2, 32))}, "with episode_start, expected 1"),
    ],
)
def test_a_trajectory_has_a_flag_for_each_row_and_one_state(client, options, message):
    with pytest.raises(Error, match=message):
        client.score("recurrent", np.zeros((2, 2)), np.zeros((2, 3)), **options)


@pytest.mark.parametrize("critic", ["shared", "none"])
def test_a_critic_without_an_lstm_of_its_own(tmp_path, critic):
    lstm = {"layers": 1, "units": 5, "critic": critic}
    box = [{"type": "box", "shape": [3]}]
    agent = Agent(box, {"type": "categorical"}, 3, critic_hidden=[4], recurrent=lstm)
    given, starts = agent.observations(6), np.arange(6) % 4 == 0
    with load(agent.write(tmp_path / "agent")) as model:
        scored = model.score(agent.actions(6), given, episode_start=starts)
    assert_near(scored.state_value, agent.state_value(given, starts), 1e-5)


def test_parts_of_very_different_sizes_are_not_padded_and_keep_their_order(tmp_path):
    counts = [2, 1000, *[3, 2] * 15]
    head = {"type": "multi-categorical", "counts": counts}
    agent = Agent([{"type": "box", "shape": [3]}], head, sum(counts))
    model = load_model(Bundle(agent.write(tmp_path / "agent")), choose_device("cpu", 1))
    given = agent.observations(5)
    drawn = model.run(Call("", SAMPLE, given=given))
    tensors = [x for op in model.graph.graph.get_operations() for x in op.outputs]
    model.graph.close()
    assert_near(drawn["log_prob"], agent.log_prob(drawn["values"], given), 1e-4)
    per_row = [x.shape[1:].num_elements() or 0 for x in tensors if x.shape.rank and not x.shape[0]]
    assert max(per_row) == sum(counts)


def test_the_zeros_that_start_a_stack_of_frames_are_not_normalised(tmp_path):
    normalised = {"type": "box", "normalization": {"epsilon": 1e-8, "clip": 5.0}}
    parts = [normalised | {"key": "a", "shape": [2, 6]}, normalised | {"key": "b", "shape": [3]}]
    agent = Agent(parts, {"type": "categorical"}, 3, frames=3)
    marked = agent.observations(5)
    for row, frames in enumerate((0, 1, 2, 2)):
        marked["a"][row, :, : 2 * frames] = marked["b"][row, :frames] = np.nan
    marked["a"][3, :, 4:] = marked["b"][3, 2] = 0  # The newest frame is always real.
    marked["a"][4, :, 2:4] = marked["b"][4, :2] = 0  # So is one that follows any number.
    with load(agent.write(tmp_path / "agent")) as model:
        scored = model.score(agent.actions(5), {k: np.nan_to_num(x) for k, x in marked.items()})
    assert_near(scored.log_prob, agent.log_prob(agent.actions(5), marked), 1e-5)


@pytest.fixture(scope="module")
def loaded(repository):
    models = {}

    def get(name):
        if name not in models:
            models[name] = load_model(Bundle(repository / name / "1"), choose_device("cpu", 1))
        return models[name]

    yield get
    for model in models.values():
        model.graph.close()


def _payload(given):
    if isinstance(given, dict):
        return Columns([(key, np.atleast_1d(cells)) for key, cells in given.items()], False)
    return np.atleast_1d(given)


def _one_row_calls(name, pick):
    agent = AGENTS[name]
    by_row = {"mask": random_masks(agent, 4)} if agent.counts else {}
    if name == "recurrent":
        by_row["state"] = np.random.default_rng(0).normal(size=(4, 32)).astype(np.float32)
    return [
        Call(name, SAMPLE, None, _payload(take(agent.observations(4), pick(row))), options)
        for row in range(4)
        for options in [{"seed": row} | {key: rows[pick(row)] for key, rows in by_row.items()}]
    ]


@pytest.mark.parametrize("pick", [int, lambda row: [row]], ids=["bare", "with an axis"])
@pytest.mark.parametrize("name", AGENTS)
def test_one_row_calls_merge_and_each_gets_what_it_would_alone(loaded, name, pick):
    model, calls = loaded(name), _one_row_calls(name, pick)
    [key] = {grouping.group_key(call, [name] * model.shaped_rows) for call in calls}
    assert key is not None
    merged = model.run(grouping.merge(calls))
    for row, call in enumerate(calls):
        own, alone = grouping.results_of(merged, row), model.run(call)
        assert own.keys() == alone.keys() == {"seed", *model.results[SAMPLE]}
        for result, value in alone.items():
            assert_near(own[result], value, 1e-5)


def test_calls_that_are_each_half_a_row_do_not_merge_into_one(loaded):
    halves = [Call("squashed", SCORE, np.array([0.0, 5]), np.zeros(3))] * 2
    with pytest.raises(InvalidField):
        loaded("squashed").prepare(grouping.merge(halves))


def test_trajectories_that_share_a_step_keep_to_themselves(loaded):
    model, agent = loaded("recurrent"), AGENTS["recurrent"]
    given, actions, starts = agent.observations(5), agent.actions(5), [False] * 5
    jobs = [
        model.prepare(Call("", SCORE, actions, rows, {"episode_start": starts}))
        for rows in (given * [1e39, -1e39, 1], given)
    ]
    jobs[0].runner.step(jobs)
    assert "so large" in str(jobs[0].failure)
    wanted = agent.log_prob(actions, given, episode_start=starts)
    assert_near(jobs[1].outputs["log_prob"], wanted, 1e-4)


@pytest.mark.parametrize("name", AGENTS)
def test_a_logged_decision_replays(client, loaded, name):
    model, calls = loaded(name), _one_row_calls(name, int)
    merged = grouping.merge(calls)
    for line in json.loads(json.dumps(list(model.decisions(merged, model.run(merged))))):
        options = {key: line[key] for key in ("seed", "mask", "state") if key in line}
        again = client.sample(name, line["observation"], row_offset=line["row"], **options)
        assert_near(again.actions[0], line["action"], 1e-5)
        assert_near(again.sampling_log_prob[0], line["log_propensity"], 1e-4)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("mapping", {"observations": 37}, "the inputs give 38 features"),
        ("mapping", {"frames": 2}, "must each hold 2 frames"),
        ("mapping", {"normalization": {"epsilon": 0}}, "each box states its own"),
        ("argmax", {"inputs": [{"type": "box", "shape": [n]} for n in (1, 2)]}, "key of its own"),
        ("argmax", {"inputs": [{"type": "box", "shape": [1, 35, 40], "cnn": 3}]}, "36 x 36"),
        ("argmax", {"head": {"type": "q-network"}}, "either epsilon or alpha"),
        ("multi-choice", {"actions": 7}, "8 choices, for 7 logits"),
        ("multi-choice", {"action_critics": 2}, "a head that squashes"),
        ("deterministic", {"action_shape": [3, 1]}, "cannot have that action_shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_manifest_whose_parts_do_not_fit_is_refused(name, change, message):
    with pytest.raises(ValueError, match=message):
        PolicySpec.model_validate(AGENTS[name].spec.model_dump() | change)


def test_only_a_plain_mlp_is_written_in_format_1():
    plain = {"observations": 3, "hidden": [], "actions": 2, "activation": "tanh"}
    assert PolicySpec(**plain, head={"type": "categorical"}).format == 1
    assert PolicySpec(**plain, head={"type": "bernoulli"}).format == 2
    assert {agent.spec.format for agent in AGENTS.values()} == {2}
