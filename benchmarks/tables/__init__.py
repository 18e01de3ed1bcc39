"""How well `fit mixture` does on real tables, with its default settings."""
