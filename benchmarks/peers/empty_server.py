"""The floor for any grpc.aio server: it answers every unary call with one fixed byte."""

import gc
import sys

import grpc
import uvloop


async def answer(request: bytes, context: object) -> bytes:
    return b"\0"


async def serve(port: str) -> None:
    server = grpc.aio.server()
    methods = {"ModelInfer": grpc.unary_unary_rpc_method_handler(answer)}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("inference.GRPCInferenceService", methods)]
    )
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    gc.freeze()  # As probserve does, so that the floor is not the easier for it.
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1]))
