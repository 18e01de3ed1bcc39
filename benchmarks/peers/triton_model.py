"""`model.py` for Triton's Python backend. A batch of requests is one call of the model."""

from typing import Any

import numpy as np
import peer_models
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self._predict = peer_models.load(arguments["model_name"])

    def execute(self, requests: list[Any]) -> list[Any]:
        inputs = [request.inputs()[0].as_numpy() for request in requests]
        outputs = self._predict(np.concatenate(inputs))
        responses, start = [], 0
        for rows in inputs:
            stop = start + len(rows)
            tensors = [triton.Tensor(name, array[start:stop]) for name, array in outputs.items()]
            responses.append(triton.InferenceResponse(tensors))
            start = stop
        return responses
