"""Agents of Stable-Baselines3, sb3-contrib and stable-baselines 2."""
