"""A whole server: the engine and its transports, built from a configuration, and their life."""
