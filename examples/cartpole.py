"""Drives CartPole from the server, then values another policy from the decision log alone.

The server must run with `--decision-log`. A value is the mean number of steps that the pole
stays up, out of the first 25, from a hard start.
"""

import argparse
import json
import time
from pathlib import Path

import gymnasium
import numpy as np

from probserve import Client

EPISODES, STEPS = 1000, 25
HARD_START = {"low": -0.2, "high": 0.2}


def drive(client, model, temperature=None):
    """Plays episodes side by side. Returns each step's seed, and rewards [steps, episodes]."""
    poles = gymnasium.make_vec("CartPole-v1", EPISODES)
    observations, _ = poles.reset(options=HARD_START)
    seeds, rewards, going = [], [], np.ones(EPISODES, bool)
    for _ in range(STEPS):
        decided = client.sample(model, observations, temperature=temperature)
        observations, reward, fell, _, _ = poles.step(decided.actions)
        seeds.append(decided.seed)
        rewards.append(reward * going)
        going &= ~fell
    return seeds, np.array(rewards)


def read_log(folder, seeds):
    """The decisions of those steps, in order. The log is written a moment after each answer."""
    wanted = [(seed, row) for seed in seeds for row in range(EPISODES)]
    for _ in range(50):
        lines = (
            line for path in folder.glob("*.jsonl") for line in path.read_text().splitlines(True)
        )
        records = (json.loads(line) for line in lines if line.endswith("\n"))
        found = {(record["seed"], record["row"]): record for record in records}
        if all(key in found for key in wanted):
            return [found[key] for key in wanted]
        time.sleep(0.2)
    raise SystemExit(f"{folder} lacks these decisions; is it the server's --decision-log?")


def estimate(client, candidate, decisions, rewards):
    """Weighted per-decision importance sampling: the value, and the effective episodes."""
    actions, observations, logged = (
        np.array([decision[field] for decision in decisions])
        for field in ("value", "observation", "log_propensity")
    )
    ratios = client.score(candidate, actions, observations).log_prob - logged
    # Every step before a fall is rewarded, and what was decided after one does not count.
    weights = np.exp((ratios.reshape(rewards.shape) * (rewards > 0)).cumsum(axis=0))
    weights /= weights.sum(axis=1, keepdims=True)
    return (weights * rewards).sum(), 1 / (weights[-1] ** 2).sum()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("log", type=Path, help="the server's --decision-log folder")
parser.add_argument("--model", default="cartpole", help="the policy that drives")
parser.add_argument("--temperature", type=float, default=3.0, help="how much it explores")
parser.add_argument("--candidate", default="cartpole", help="the one to value, such as cartpole:2")
parser.add_argument("--server", default="localhost:50051")
arguments = parser.parse_args()

with Client(arguments.server) as client:
    seeds, rewards = drive(client, arguments.model, arguments.temperature)
    print(f"{rewards.sum(axis=0).mean():.2f} as driven")
    decisions = read_log(arguments.log, seeds)
    value, effective = estimate(client, arguments.candidate, decisions, rewards)
    print(f"{value:.2f} estimated for {arguments.candidate} ({effective:.0f} effective episodes)")
    _, rewards = drive(client, arguments.candidate)
    print(f"{rewards.sum(axis=0).mean():.2f} when {arguments.candidate} really drives")
