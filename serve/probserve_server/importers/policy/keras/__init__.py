"""Policies from Keras models."""
