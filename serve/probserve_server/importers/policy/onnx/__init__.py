"""Policies from ONNX graphs."""
