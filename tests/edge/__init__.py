"""The server's own HTTP/2 and gRPC framing, as clients that share no code with it see them."""
