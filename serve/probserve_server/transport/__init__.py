"""The ways in: bytes to calls, and results and errors to bytes. The engine does the rest."""
