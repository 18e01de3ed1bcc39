"""Protobuf messages to and from calls, results, descriptions and errors."""
