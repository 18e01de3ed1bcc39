"""Decoder-only Transformers over subword tokens."""
