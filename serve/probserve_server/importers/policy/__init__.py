"""Policies from other programs' files. `importing` is the way in."""
