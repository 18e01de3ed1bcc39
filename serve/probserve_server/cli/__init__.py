"""The command line: one file per command. This is where the parts are wired together."""
