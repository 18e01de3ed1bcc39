"""Plays whole episodes with a served policy, in the loop that Stable-Baselines3's users write."""

import argparse

import gymnasium

from probserve import Agent, Client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="cartpole")
parser.add_argument("--env", default="CartPole-v1", help="the environment that it was trained in")
parser.add_argument("--episodes", type=int, default=3)
parser.add_argument("--server", default="localhost:50051")
arguments = parser.parse_args()

with Client(arguments.server) as client, gymnasium.make(arguments.env) as env:
    agent = Agent(client, arguments.model)
    for episode in range(arguments.episodes):
        observation, _ = env.reset(seed=episode)
        state, total, is_over = None, 0.0, False
        while not is_over:
            action, state = agent.predict(observation, state, deterministic=True)
            # A discrete action is an array of no axes, which some environments cannot look up.
            observation, reward, ended, cut_short, _ = env.step(action[()])
            total, is_over = total + reward, ended or cut_short
        print(f"{total:.1f} in episode {episode}")
