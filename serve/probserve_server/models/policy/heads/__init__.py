"""Action distributions. A new one is a file here, a record in `specs` and a line in `table`."""
