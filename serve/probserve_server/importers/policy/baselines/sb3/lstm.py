"""The LSTMs of RecurrentPPO."""

import itertools

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.baselines.sb3.saved import SavedPolicy
from probserve_server.importers.policy.baselines.sb3.state_dict import StateDict
from probserve_server.importers.policy.networks import Part, float32
from probserve_server.models.calls import Array

# `batch_first` makes the library read its environments as the steps of one sequence.
_UNSUPPORTED = ("proj_size", "bidirectional", "batch_first")


def read_lstms(saved: SavedPolicy, features: int) -> Part:
    """Call it before the linear layer `critic` is taken, which stands in for the critic's LSTM."""
    state = saved.state
    for name in filter((saved.keywords.get("lstm_kwargs") or {}).get, _UNSUPPORTED):
        raise FileError(f"an LSTM with `{name}` is not supported")
    critic = "own" if state.has("lstm_critic") else "none" if state.has("critic") else "shared"
    present = (f"lstm_actor.weight_ih_l{index}" in state for index in itertools.count())
    layers = max(1, len(list(itertools.takewhile(bool, present))))
    tensors: dict[str, Array] = {}
    for role in ("actor", "critic") if critic == "own" else ("actor",):
        for index in range(layers):
            tensors |= _layer(state, role, index)
    units = len(tensors["actor.lstm.0.recurrent"])
    if (inputs := len(tensors["actor.lstm.0.kernel"])) != features:
        raise FileError(f"the observation gives {features} numbers, but the LSTM takes {inputs}")
    return Part({"recurrent": {"layers": layers, "units": units, "critic": critic}}, tensors)


def _layer(state: StateDict, role: str, index: int) -> dict[str, Array]:
    module = f"lstm_{role}"
    kernel, recurrent = (state.take(f"{module}.weight_{x}_l{index}").T for x in ("ih", "hh"))
    bias = np.zeros(kernel.shape[1])
    if f"{module}.bias_ih_l{index}" in state:
        bias = bias + state.take(f"{module}.bias_ih_l{index}")
        bias = bias + state.take(f"{module}.bias_hh_l{index}")
    parts = {"kernel": kernel, "recurrent": recurrent, "bias": bias}
    return {f"{role}.lstm.{index}.{name}": float32(module, x) for name, x in parts.items()}
