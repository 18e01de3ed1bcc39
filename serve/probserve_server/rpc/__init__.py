"""The gRPC edge: the codec, the servicers and the mapping of failures to statuses."""
