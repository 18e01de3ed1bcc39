"""The engine, step by step, with no socket and a model kind that exists only in tests."""
