"""A gRPC server whose RPCs a test writes, for what a real server cannot be made to do."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from probserve.v1 import inference_pb2_grpc as stubs


@contextmanager
def stand_in(**rpcs):
    """Yields its address. Each RPC takes a request and a context; the rest are unimplemented."""
    servicer = stubs.InferenceServiceServicer()
    vars(servicer).update(rpcs)
    server = grpc.server(ThreadPoolExecutor(8))
    stubs.add_InferenceServiceServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None).wait()
