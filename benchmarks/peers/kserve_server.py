"""KServe's model server, with raw tensors both ways over gRPC, and no log line per call."""

import asyncio
import logging
from typing import Any

import kserve
import peer_models
import uvloop
from kserve.utils.numpy_codec import from_np_dtype


class Model(kserve.Model):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._predict = peer_models.load(name)
        self.ready = True

    async def predict(self, payload: Any, headers: Any = None, response_headers: Any = None) -> Any:
        outputs, raw = [], payload.from_grpc
        for name, array in self._predict(payload.inputs[0].as_numpy()).items():
            outputs.append(kserve.InferOutput(name, list(array.shape), from_np_dtype(array.dtype)))
            outputs[-1].set_data_from_numpy(array, binary_data=raw)
        return kserve.InferResponse(payload.id or "", self.name, outputs, use_binary_outputs=raw)


if __name__ == "__main__":
    uvloop.install()
    asyncio.set_event_loop(asyncio.new_event_loop())
    server = kserve.ModelServer(enable_latency_logging=False)
    for logger in ("kserve", "kserve.trace", "uvicorn.access"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    server.start([Model("policy"), Model("mixture")])
