"""Column types. Each turns its cells into the Gaussian and categorical parts that factors see."""
