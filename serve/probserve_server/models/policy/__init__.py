"""Policies: observation encoders, a network, and a head that makes a distribution of actions."""
