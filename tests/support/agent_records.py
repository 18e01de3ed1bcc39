"""Checks a served agent against what Stable-Baselines3 recorded of it, field by field."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.special import log_softmax

from tests.support.cases import assert_near

BOUND = 1e-4
_MASKED = -1e7  # The library gives a masked action about -1e8, and the server minus infinity.


def observations(case, rows=slice(None)):
    """As the environment gives them, so an image is bytes."""

    def part(cells):
        array = np.array(cells)[rows]
        return array.astype(np.uint8) if array.ndim == 4 and array.dtype.kind == "i" else array

    given = case["observations"]
    return {key: part(x) for key, x in given.items()} if isinstance(given, dict) else part(given)


def assert_agent_matches(client, name, case):
    """Every step is played in turn, and if there is a density, all are scored in one call."""
    _assert_near_fields(_played(client, name, case), case, "deterministic_action")
    if (wanted := _log_probs(case)) is None:
        assert not client.sample(name, observations(case), seed=1).log_prob.any()
        return
    scored = _fields(score(client, name, case, case["actions"]))
    assert_near(scored["log_prob"], wanted, BOUND)
    _assert_near_fields(scored, case, "critic_q")
    drawn = _played(client, name, case, greedy=False)
    assert_near(drawn["log_prob"], score(client, name, case, drawn["values"]).log_prob, BOUND)


def assert_replayable_and_isolated(client, name, case):
    """Each of a call's first rows is drawn alike alone, and at once with good and bad calls."""

    def draw(rows, **options):
        mask = case.get("masks") and np.array(case["masks"])[rows]
        return client.sample(name, observations(case, rows), mask=mask, **options)

    whole = draw(slice(6))
    alone = [draw([row], seed=row) for row in range(6)]
    with ThreadPoolExecutor(8) as pool:
        calls = [
            (pool.submit(draw, [row], seed=row), pool.submit(client.sample, name, [np.nan] * 99))
            for row in range(6)
        ]
    for row, (good, bad) in enumerate(calls):
        assert bad.exception().details["field"] == "given"
        piece = draw([row], seed=whole.seed, row_offset=row)
        for field in ("values", "log_prob"):
            assert_near(getattr(piece, field)[0], getattr(whole, field)[row], BOUND)
            assert_near(getattr(good.result(), field), getattr(alone[row], field), BOUND)


def score(client, name, case, actions, masked=True):
    mask = case.get("masks") if masked else None
    options = {"mask": mask, "episode_start": case.get("episode_start")}
    return client.score(name, actions, observations(case), **options)


def _fields(result):
    names = ("log_prob", "values", "actions", "entropy", "state_value", "q_values", "state")
    return {name: x for name in names if (x := getattr(result, name, None)) is not None}


def assert_logits_match(client, name, case):
    """Each logit shows as the change in `log_prob` when one part of the action changes."""
    logits, space = np.array(case["logits"]), case["action_space"]
    if space["type"] == "MultiBinary":
        logits = np.insert(logits, range(logits.shape[1]), 0, axis=1)
    counts = space.get("nvec") or ([2] * space["n"] if "Binary" in space["type"] else [space["n"]])
    parts = [log_softmax(x, axis=1) for x in np.split(logits, np.cumsum(counts)[:-1], axis=1)]
    for code in range(max(counts)):
        action = np.minimum(code, np.array(counts) - 1)
        actions = np.tile(action, (len(logits), 1))
        wanted = sum(part[:, chosen] for part, chosen in zip(parts, action, strict=True))
        assert_near(score(client, name, case, actions, masked=False).log_prob, wanted, BOUND)


def _played(client, name, case, greedy=True):
    if (starts := case.get("episode_start")) is None:
        options = {"greedy": True} if greedy else {"seed": 1}
        return _fields(client.sample(name, observations(case), mask=case.get("masks"), **options))
    steps = []
    for row, start in enumerate(starts):
        options = {"greedy": True} if greedy else {"seed": row}
        state = None if start else steps[-1]["state"]
        steps.append(
            _fields(client.sample(name, observations(case, [row]), state=state, **options))
        )
    return {field: np.concatenate([step[field] for step in steps]) for field in steps[0]}


def _log_probs(case):
    if case.get("q_values") is not None:
        values, epsilon = np.array(case["q_values"]), case["exploration_rate"]
        is_best = values.argmax(axis=1) == case["actions"]
        with np.errstate(divide="ignore"):
            return np.log(epsilon / values.shape[1] + (1 - epsilon) * is_best)
    if (recorded := case.get("log_prob_env")) is None:
        return None
    return np.where(np.less(recorded, _MASKED) & bool(case.get("masks")), -np.inf, recorded)


def _assert_near_fields(found, case, own):
    """`own` is the one field that only this method gives."""
    names = {"entropy": "entropy", "value": "state_value", "q_values": "q_values"}
    names[own] = {"deterministic_action": "actions", "critic_q": "q_values"}[own]
    for recorded, served in names.items():
        if (wanted := case.get(recorded)) is not None:
            flat = np.reshape(wanted, (len(wanted), -1)) if np.ndim(wanted) > 1 else wanted
            assert_near(found[served], flat, BOUND)
    if case.get("value") is None:
        assert "state_value" not in found
    if state := case.get("state"):
        roles = ([state[f"{role}h"], state[f"{role}c"]] for role in ("", "critic_"))
        wanted = np.concatenate([np.stack(pair, axis=2) for pair in roles], axis=1)
        assert_near(found["state"], wanted.reshape(len(wanted), -1), BOUND)
