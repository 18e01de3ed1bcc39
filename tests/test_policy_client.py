"""Observations as environments give them, through the Python client and its `Agent`."""

import asyncio
from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from probserve import Agent, AsyncClient, Error, _encoding
from probserve.v1 import data_pb2
from tests.support import synthetic_policies
from tests.support.cases import assert_near
from tests.support.server import wait_for
from tests.support.synthetic_policies import AGENTS, HIGH, LOW, take

STARTS = np.array([1, 0, 0, 1, 0, 0], bool)


def strided(observations):
    if isinstance(observations, dict):
        return {key: strided(cells) for key, cells in observations.items()}
    return np.asfortranarray(observations.repeat(2, axis=0))[::2]


def as_lists(observations):
    if isinstance(observations, dict):
        return OrderedDict((key, cells.tolist()) for key, cells in reversed(observations.items()))
    return observations.tolist()


@pytest.mark.parametrize("name", ["squashed", "q-epsilon", "multi-choice", "mapping", "pixels"])
def test_observations_in_any_form(client, name):
    agent = AGENTS[name]
    seen, actions = agent.observations(3), agent.actions(3)
    wanted, steps = agent.log_prob(actions, seen), [take(seen, row) for row in range(3)]
    for batch in (strided(seen), as_lists(seen), steps, [as_lists(step) for step in steps]):
        assert_near(client.score(name, actions, batch).log_prob, wanted, 1e-4)
    for step in (steps[1], as_lists(steps[1]), take(seen, (1, ...)), take(seen, [1])):
        assert_near(client.score(name, actions[1], step).log_prob, wanted[1:2], 1e-4)


def test_only_images_travel_as_bytes():
    def sent(given):
        payload = _encoding.encode("sample", "m", None, given, {}).given
        return (payload.columns.columns[0] if payload.HasField("columns") else payload).tensor.dtype

    image = np.zeros((4, 5, 3), np.uint8)
    for given in (image, [image] * 2, {"map": image}, [{"map": image}] * 2):
        assert sent(given) == data_pb2.DATA_TYPE_UINT8
    assert sent(image[0]) == sent({"ram": image[0, 0]}) == data_pb2.DATA_TYPE_INT64


@pytest.mark.parametrize("rows", [[0], [0, 1]], ids=["one row", "two rows"])
def test_stacked_calls_of_shaped_rows_get_their_own_answers(server, rows):
    agent = AGENTS["squashed"]
    calls = [agent.observations(2, seed)[rows] for seed in range(5)]

    async def together():
        async with AsyncClient(server.address) as shared:
            return await asyncio.gather(*[shared.sample("squashed", x, greedy=True) for x in calls])

    for seen, result in zip(calls, asyncio.run(together()), strict=True):
        assert_near(result.actions, agent.greedy(seen), 1e-4)


def test_descriptions_have_the_shapes(client):
    (version,) = client.model("mapping").versions
    assert [(part.name, part.form, part.shape) for part in version.given.parts] == [
        ("position", "numbers", ()),
        ("goal", "category", ()),
        ("map", "image", (3, 5, 2)),
        ("clock", "numbers", ()),
    ]
    assert client.model("multi-choice").versions[0].values.counts == (3, 1, 4)
    assert (version.state_width, client.model("recurrent").versions[0].state_width) == (0, 32)


def test_the_state_is_one_column_of_a_frame_and_prints_short(client):
    result = client.sample("recurrent", AGENTS["recurrent"].observations(2))
    assert_array_equal(np.stack(pd.DataFrame(result.to_dict()).state), result.state)
    assert len(repr(result).splitlines()) < 16
    drawn = client.sample("q-epsilon", [0, 6])
    assert_array_equal(drawn.to_dict()["q_values_3"], drawn.q_values[:, 3])


@pytest.mark.parametrize("name", [name for name in AGENTS if name != "argmax"])
def test_predict_gives_actions_of_the_spaces_shape(client, name):
    seen, agent = AGENTS[name].observations(3), Agent(client, name)
    wanted = AGENTS[name].greedy(seen)
    wanted = wanted.reshape(3, 2, 1) if name == "deterministic" else wanted
    for rows in (slice(None), [1], 1):
        actions, state = agent.predict(take(seen, rows), deterministic=True)
        assert_near(actions, wanted[rows], 1e-4)
        assert actions.dtype == (np.int64 if AGENTS[name].counts else np.float32)
        assert (state is None) == (name != "recurrent")


def test_predict_takes_masks_and_a_seed(client):
    def play(seed):
        agent = Agent(client, "multi-choice", seed=seed)
        return np.array([agent.predict(seen, action_masks=masks)[0] for _ in range(12)])

    seen = AGENTS["multi-choice"].observations(2)
    masks = np.array([[1, 0, 0, 1, 0, 1, 1, 0], [0, 1, 1, 1, 0, 0, 0, 1]], bool)
    played = play(7)
    assert_array_equal(played, play(np.int64(7)))
    assert {*map(tuple, played[:, 0])} == {(0, 0, 1), (0, 0, 2)}
    assert {*map(tuple, played[:, 1])} == {(1, 0, 3), (2, 0, 3)}


def remembered(agent, seen, starts):
    return agent.normal(seen, episode_start=starts).mean().clip(LOW, HIGH)


def test_predict_clears_the_state_of_each_episode_that_starts(client):
    key, agent, state = AGENTS["recurrent"], Agent(client, "recurrent"), None
    seen = np.stack([key.observations(6, seed) for seed in (1, 2)], axis=1)
    starts, played = np.c_[STARTS, np.arange(6) % 4 == 0], []
    for step in range(6):
        actions, state = agent.predict(seen[step], state, starts[step], deterministic=True)
        played.append(actions)
    for env in range(2):
        wanted = remembered(key, seen[:, env], starts[:, env])
        assert_near(np.array(played)[:, env], wanted, 1e-4)


def test_an_episode_stays_with_its_version_for_as_long_as_that_serves(client, repository):
    def serve(*versions):
        wait_for(lambda: {v.version for v in client.model("heir").versions} == set(versions))
        wait_for(lambda: client.model("heir").version == max(versions))

    def predict(step, state, starts):
        return agent.predict(seen[[step, step]], state, starts, deterministic=True)

    old, folder = AGENTS["recurrent"], repository / "heir"
    lstm = {"layers": 1, "units": 3, "critic": "none"}
    new = synthetic_policies.Agent(old.inputs, old.head, 2, seed=5, recurrent=lstm)
    old.write(folder)
    wait_for(lambda: ("heir", 1) in {(model.name, model.version) for model in client.models()})
    seen, agent = old.observations(3), Agent(client, "heir")
    _, state = predict(0, None, None)

    (folder / "config.toml").write_text("keep = [1]")
    new.write(folder)
    serve(1, 2)
    actions, state = predict(1, state, [False, True])
    begun = remembered(new, seen[1:], STARTS[:2])
    assert_near(actions, [remembered(old, seen, STARTS[:3])[1], begun[0]], 1e-4)

    (folder / "config.toml").unlink()
    serve(2)
    with pytest.warns(RuntimeWarning, match="heir:1 is no longer served"):
        actions, _ = predict(2, state, [False, False])
    assert_near(actions, [new.greedy(seen)[2], begun[1]], 1e-4)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("argmax", [(np.zeros(3), {})], "that reset returns"),
        ("squashed", [np.zeros(6)], r"got shape \[6\]; expected \[2, 3\]"),
        ("mapping", [{"goal": 1}], "expected a mapping with the keys"),
        ("recurrent", [np.zeros(3), (np.zeros((1, 1, 4)),)], "what predict returned"),
        ("recurrent", [np.zeros(3), (None,), [True, False]], "2 flags for 1 environments"),
        ("recurrent", [np.zeros(3), None, None, False, [True]], "not discrete"),
        ("q-epsilon", [[0, 1], None, None, False, np.ones((4, 2))], r"expected \[2, 4\]"),
        ("iris", [np.zeros(4)], "not a policy"),
    ],
)
def test_predict_names_a_mistake(client, name, arguments, cause):
    with pytest.raises(Error, match=cause):
        Agent(client, name).predict(*arguments)
