"""Reading the layers that flags have chosen from a file of named weights."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy import chains
from probserve_server.importers.policy.chains import Chain, Layer
from probserve_server.importers.policy.networks import Dense, Nonlinearity, weight_normalised
from probserve_server.models.calls import Array

_log = logging.getLogger(__name__)

Reader = Callable[[str], Array]
"""Gives a variable by its name, and a kernel as [inputs, outputs]."""


def read_chain(read: Reader, role: str, chain: Chain, function: Nonlinearity) -> list[Dense]:
    if chain:
        _log.info("%s: %s", role, chains.describe(chain))
    layers = [_read_layer(read, layer) for layer in chain]
    return [*(replace(layer, function=function) for layer in layers[:-1]), *layers[-1:]]


def _read_layer(read: Reader, layer: Layer) -> Dense:
    kernel = read(layer.kernel)
    if layer.gain:
        kernel = weight_normalised(layer.name, kernel, read(layer.gain))
    return Dense(
        layer.name, kernel, read(layer.bias).ravel() if layer.bias else np.zeros(layer.outputs)
    )


def read_log_std(read: Reader, log_std: Layer | str | None, actor: Chain) -> Dense | Array | None:
    if log_std is None:
        return None
    if isinstance(log_std, Layer):
        if log_std in actor:
            raise FileError(f"--log-std: {log_std.name} must be a layer beside the policy's last")
        return _read_layer(read, log_std)
    values, width = read(log_std), actor[-1].outputs
    if values.squeeze().shape not in ((), (width,)):
        raise FileError(f"--log-std: {log_std} has shape {list(values.shape)}; expected [{width}]")
    return np.broadcast_to(values.ravel(), width)
