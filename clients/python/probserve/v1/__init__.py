"""Stubs generated from `protos/probserve/v1` by `make stubs`."""
