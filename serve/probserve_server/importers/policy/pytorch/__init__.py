"""Policies from PyTorch state dicts and safetensors files."""
