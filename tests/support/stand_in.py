"""A gRPC server whose RPCs a test writes, for what a real server cannot be made to do."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from probserve.v1 import inference_pb2 as pb
from probserve.v1 import inference_pb2_grpc as stubs


@contextmanager
def stand_in(options=(), **rpcs):
    """Yields its address. Each RPC takes a request and a context; the rest are unimplemented."""
    servicer = stubs.InferenceServiceServicer()
    vars(servicer).update(rpcs)
    server = grpc.server(ThreadPoolExecutor(64), options=options)
    stubs.add_InferenceServiceServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None).wait()


def replica(version, release=None, options=()):
    """A stand-in whose samples hold only `version`. The model `slow` waits for `release`."""

    def sample(request, _):
        if request.model == "slow":
            release.wait(120)
        return pb.SampleResponse(version=version)

    def multiplex(messages, context):
        for call in (call for message in messages for call in message.calls):
            answer = sample(call.sample, context)
            ids = range(call.id, call.id + (call.count or 1))
            yield pb.MultiplexResponse(replies=[{"id": each, "sample": answer} for each in ids])

    def stream_sample(*_):
        for number in range(3):
            yield pb.StreamSampleResponse(version=version, tokens=[{"token_id": number}])

    return stand_in(options, Sample=sample, Multiplex=multiplex, StreamSample=stream_sample)
