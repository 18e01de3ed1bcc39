"""The life of a call, whichever way it came in. It knows no transport and no model kind.

Everything here belongs to the event loop, unless its docstring says otherwise.
"""
