"""The way in with no server: the engine, stepped by the thread that calls."""
