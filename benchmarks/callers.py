"""One way to call each server from Python. All go from a NumPy array to NumPy arrays."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
import numpy as np

import probserve
from probserve import tensors
from probserve.v1.inference_pb2 import SampleRequest, ScoreRequest

Answer = dict[str, np.ndarray]
AsyncCall = Callable[[np.ndarray], Awaitable[Answer]]

INFER = "/inference.GRPCInferenceService/ModelInfer"
INPUTS = {"policy": "given", "sac": "given", "mixture": "values"}
_STREAM_INFER = "/inference.GRPCInferenceService/ModelStreamInfer"
_TYPES = {"FP32": np.float32, "FP64": np.float64, "INT64": np.int64, "UINT64": np.uint64}

_messages = grpc.protos("benchmarks/open_inference.proto")


def infer_request(model: str, rows: np.ndarray) -> bytes:
    """Every server takes the same bytes. For probserve, the input's name implies the method."""
    request = _messages.Request(model_name=model, raw_input_contents=[rows.tobytes()])
    request.inputs.add(
        name=INPUTS[model.partition("-")[0]], datatype=f"FP{8 * rows.itemsize}", shape=rows.shape
    )
    return request.SerializeToString()


def native_request(model: str, rows: np.ndarray) -> tuple[str, bytes]:
    """The path and the request in probserve's own protocol. The server picks a Sample's seed."""
    rpc, request_type = ("Score", ScoreRequest) if model == "mixture" else ("Sample", SampleRequest)
    request = request_type(model=model, raw_results=True)
    tensors.write(getattr(request, INPUTS[model]).tensor, rows)
    return f"/probserve.v1.InferenceService/{rpc}", request.SerializeToString()


def _arrays(response: Any) -> Answer:
    pairs = zip(response.outputs, response.raw_output_contents, strict=True)
    return {output.name: np.frombuffer(data, _TYPES[output.datatype]) for output, data in pairs}


def _ours(client: Any, model: str) -> Callable[[np.ndarray], Any]:
    method = client.score if model == "mixture" else client.sample
    return lambda rows: method(model, rows)


def blocking_call(transport: str, address: str, model: str) -> Callable[[np.ndarray], Answer]:
    if transport == "probserve":
        ask = _ours(probserve.Client(address, retry_for=0), model)
        return lambda rows: vars(ask(rows))
    infer = grpc.insecure_channel(address).unary_unary(INFER, None, _messages.Response.FromString)
    return lambda rows: _arrays(infer(infer_request(model, rows)))


def async_call(transport: str, address: str, model: str) -> AsyncCall:
    """`transport` is probserve, unary, triton-stream or mlserver-stream."""
    if transport == "probserve":
        ask = _ours(probserve.AsyncClient(address, retry_for=0), model)

        async def call_ours(rows: np.ndarray) -> Answer:
            return vars(await ask(rows))

        return call_ours
    channel = grpc.aio.insecure_channel(address)
    if transport != "unary":
        return _SharedStream(channel, model, wrapped=transport == "triton-stream").call
    infer = channel.unary_unary(INFER, None, _messages.Response.FromString)

    async def call(rows: np.ndarray) -> Answer:
        return _arrays(await infer(infer_request(model, rows)))

    return call


class _SharedStream:
    """All callers on one stream: a peer's nearest thing to `Multiplex`. Answers come in order."""

    def __init__(self, channel: grpc.aio.Channel, model: str, wrapped: bool) -> None:
        self._channel = channel
        self._model = model
        self._wrapped = wrapped
        self._rpc = channel.stream_stream(_STREAM_INFER)()
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()
        self._waiters: deque[asyncio.Future[Answer]] = deque()
        self._tasks = asyncio.gather(self._write(), self._read())
        self._tasks.add_done_callback(lambda _: [waiter.cancel() for waiter in self._waiters])

    def call(self, rows: np.ndarray) -> Awaitable[Answer]:
        self._unsent.put_nowait(infer_request(self._model, rows))
        self._waiters.append(asyncio.get_running_loop().create_future())
        return self._waiters[-1]

    async def _write(self) -> None:
        while True:
            await self._rpc.write(await self._unsent.get())

    async def _read(self) -> None:
        while True:
            data = await self._rpc.read()
            if self._wrapped:
                response = _messages.StreamResponse.FromString(data).infer_response
            else:
                response = _messages.Response.FromString(data)
            self._waiters.popleft().set_result(_arrays(response))
