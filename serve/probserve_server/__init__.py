"""The probserve server and its command line."""
