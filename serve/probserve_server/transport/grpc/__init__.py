"""The gRPC server. Everything here belongs to the event loop."""
