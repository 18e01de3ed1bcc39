"""Training: a table or a corpus into a bundle."""
