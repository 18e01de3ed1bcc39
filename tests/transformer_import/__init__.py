"""Hugging Face models, imported in this process."""
