"""`score`, `sample` and `models` for policies, on files of every form."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from probserve_server.cli import steps
from tests.support.cases import assert_near
from tests.support.http import plain
from tests.support.server import cli
from tests.support.synthetic_policies import AGENTS, take

ROWS = 7
STARTS = np.arange(ROWS) % 5 == 0


@pytest.fixture
def call(server, tmp_path, monkeypatch):
    """In a folder of its own, and in batches of a few rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(steps, "BATCH_SIZE", 120)
    return lambda *arguments, **settings: cli(*arguments, "--server", server.address, **settings)


def table(result):
    return pd.read_csv(io.StringIO(result.stdout))


def each(seen):
    return [plain(take(seen, row)) for row in range(ROWS)]


def json_lines(records):
    return "".join(json.dumps(plain(record)) + "\n" for record in records)


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def flat(seen):
    return pd.DataFrame(seen.reshape(ROWS, -1)).add_prefix("x")


FORMS = {
    "lines": lambda seen: json_lines(each(seen)),
    "records": lambda seen: json_lines({"id": 1, "obs": step} for step in each(seen)),
    "list": lambda seen: json.dumps(each(seen), indent=1),
    "columns": lambda seen: json.dumps(plain(seen if type(seen) is dict else {"obs": seen})),
    "npz": lambda seen: saved(np.savez, **seen if type(seen) is dict else {"observations": seen}),
    "npy": lambda seen: saved(np.save, seen),
    "csv": lambda seen: flat(seen).to_csv(index=False),
}
NO_FORM = {("mapping", "npy"), ("mapping", "csv"), ("pixels", "csv")}


@pytest.mark.parametrize("name", ["squashed", "q-epsilon", "multi-choice", "mapping", "pixels"])
def test_score_reads_back_what_sample_drew_from_any_file(call, tmp_path, name):
    seen = AGENTS[name].observations(ROWS)
    for form in (form for form in FORMS if (name, form) not in NO_FORM):
        content = FORMS[form](seen)
        (tmp_path / form).write_bytes(content.encode() if type(content) is str else content)
        drawn = call("sample", name, form, "--seed", 1)
        actions = table(drawn).filter(like="action").to_numpy()
        scored = table(call("score", name, "--given", form, stdin=drawn.stdout))
        assert_near(scored.log_prob, AGENTS[name].log_prob(actions, seen), 1e-4)


def test_a_draw_beyond_the_bounds_is_scored_as_it_was_drawn(call):
    np.save("seen", AGENTS["recurrent"].observations(ROWS))
    drawn = call("sample", "recurrent", "seen.npy", "--seed", 1, "--format", "jsonl").stdout
    frame = pd.read_json(io.StringIO(drawn), lines=True)
    assert (frame.action_1 != frame.value_1).any()
    scored = call("score", "recurrent", "--given", "seen.npy", stdin=drawn)
    assert_near(table(scored).log_prob, frame.log_prob, 1e-4)
    assert "each row is read as the start of an episode" in scored.stderr
    assert not table(scored).filter(like="next_state").size


def test_masks_come_in_a_file_of_their_own_or_beside_the_steps(call):
    agent, mask = AGENTS["q-epsilon"], np.arange(4) != np.arange(ROWS)[:, None] % 4
    seen, actions = agent.observations(ROWS), agent.actions(ROWS)
    frame = pd.DataFrame({"cell": seen, "move": actions})
    frame.to_csv("steps.csv", index=False)
    frame.join(pd.DataFrame(mask).add_prefix("mask_")).to_csv("both.csv", index=False)
    np.save("masks", mask)
    np.savez("all", obs=seen, actions=actions, action_masks=mask, values=np.zeros(ROWS))
    for files in (["steps.csv", "--mask", "masks.npy"], ["both.csv"], ["all.npz"]):
        scored = table(call("score", "q-epsilon", *files))
        assert_near(scored.log_prob, agent.log_prob(actions, seen, mask=mask), 1e-4)
    assert_near(scored.filter(like="q_value"), agent.forward(seen)[1], 1e-4)
    drawn = call("sample", "q-epsilon", "all.npz", "--mask", "-", stdin="0,0,1,0\n")
    assert table(drawn).action.tolist() == [2] * ROWS


def test_a_mask_that_is_null_is_absent(call):
    given = AGENTS["q-epsilon"].observations(ROWS)
    Path("seen.json").write_text(json.dumps(plain({"observations": given, "masks": None})))
    drawn = table(call("sample", "q-epsilon", "seen.json", "--greedy"))
    assert drawn["action"].tolist() == AGENTS["q-epsilon"].greedy(given).tolist()


def test_a_trajectory_carries_its_state_across_batches(call):
    agent = AGENTS["recurrent"]
    seen, actions = agent.observations(ROWS), agent.actions(ROWS)
    frame = flat(np.c_[seen, actions])
    frame.to_csv("one.csv", index=False)
    frame.insert(0, "episode_start", STARTS)
    frame.to_csv("two.csv", index=False)
    np.savez("two", observations=seen, actions=actions, episode_starts=STARTS.astype(float))
    for flags, starts in (
        (["two.csv"], STARTS),
        (["two.npz"], STARTS),
        (["one.csv", "--trajectory"], np.arange(ROWS) == 0),
    ):
        scored = call("score", "recurrent", *flags, "--with-state")
        wanted = agent.log_prob(actions, seen, episode_start=starts)
        assert_near(table(scored).log_prob, wanted, 1e-4)
        assert "Warning" not in scored.stderr
    assert table(scored).filter(like="next_state").shape == (ROWS, 32)
    drawn = table(call("sample", "recurrent", "two.npz", "-n", 2, "--seed", 1))
    assert_near(drawn.state_value, agent.state_value(seen, STARTS).repeat(2), 1e-4)


GOOD = plain(take(AGENTS["mapping"].observations(1), 0))


@pytest.mark.parametrize(
    ("arguments", "content", "cause"),
    [
        (["pixels"], "1,2,3\n", "an image needs its axes"),
        (["squashed"], "[[1,2,3],[4,5,6]]\n[[1,2],[3,4],[5,6]]\n", "line 2: 'observation' has sha"),
        (["squashed"], "[[1,2,3],[4,5]]\n", "differ in length"),
        (["squashed"], '[[1,2,3],[4,5,"6"]]\n', "not a number"),
        (["mapping"], json_lines([GOOD, {"goal": 1}]), "line 2 has no 'position'; it has goal"),
        (["mapping"], json_lines([GOOD, GOOD | {"goal": 9}]), "in 'goal', line 2 is 9"),
        (["mapping"], json_lines([GOOD, GOOD | {"mask": [1] * 6}]), "line 2 has 'mask', unlike"),
        (["mapping"], json.dumps(GOOD | {"goal": [1, 2]}), "but 2 rows of 'goal'"),
        (["q-epsilon"], "obs,mask_0,mask_1\n3,1,1\n", "not as the columns mask_0, mask_1, mask_2"),
        (["recurrent"], "a,b,c,episode_start\n1,2,3,1\n1,2,3,\n", "line 3 is nan"),
        (["squashed", "--trajectory"], "", "is for a recurrent policy"),
        (["iris", "--mask", "flags"], "", "is for a policy with discrete actions"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_names_the_cause(call, arguments, content, cause):
    assert cause in call("sample", *arguments, "-", stdin=content, ok=False).stderr


def test_models_describes_the_shapes(call):
    listed = table(call("models")).set_index("model")
    assert listed.given["mapping"] == (
        "{position: 3 numbers, goal: 1 of 4, map: 3x5x2 image, clock: 1 number}"
    )
    assert listed.loc["multi-choice", ["given", "values"]].tolist() == [
        "2x2 flags",
        "1 of each of 3/1/4",
    ]
