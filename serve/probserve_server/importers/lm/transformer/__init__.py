"""Hugging Face Transformers, read without PyTorch or transformers."""
