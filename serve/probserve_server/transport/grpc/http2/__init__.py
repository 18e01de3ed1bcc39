"""The part of HTTP/2 (RFC 9113) that a gRPC server needs. It knows nothing of gRPC.

It is here, and not a library's, because flow control is how intake is bounded: the server must see
a message's length before it lets the rest be sent. grpcio reads a message whole or not at all, and
the libraries that do leave flow control to their user cost several times a small model's call.
"""
