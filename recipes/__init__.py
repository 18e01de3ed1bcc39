"""How the demo models are made. `make demo-models` runs it."""
