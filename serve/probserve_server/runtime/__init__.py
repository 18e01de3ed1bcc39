"""Which versions serve, and how calls reach them. It knows no transport and no model kind.

Everything here belongs to the event loop, unless its docstring says otherwise.
"""
