"""Policies, from checkpoints, Keras and Stable-Baselines. `importing` is the way in."""
