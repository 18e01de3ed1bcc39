"""Which versions serve: where they lie, loading them, and their names and labels.

Everything here belongs to the event loop, unless its docstring says otherwise.
"""
