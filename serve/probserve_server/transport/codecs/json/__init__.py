"""Plain JSON: its text within bounds, its values as rows, and the calls that they make up."""
