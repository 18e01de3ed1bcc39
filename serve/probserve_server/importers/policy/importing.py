"""Policies: choosing the reader for a source."""

from pathlib import Path

from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.policy import checkpoint_policy
from probserve_server.importers.policy.baselines import agents, sb2, sb3
from probserve_server.importers.policy.baselines.sb3 import policy_files as sb3_policy_files
from probserve_server.importers.policy.keras import policy as keras_policy
from probserve_server.importers.policy.keras.files import read_keras
from probserve_server.importers.policy.onnx import policy as onnx_policy
from probserve_server.importers.policy.options import PolicyOptions
from probserve_server.importers.policy.pytorch import policy as torch_policy
from probserve_server.importers.policy.variables import checkpoint_variables
from probserve_server.importers.sources import state_dicts
from probserve_server.importers.sources.checkpoint import open_checkpoint
from probserve_server.importers.sources.faults import reading
from probserve_server.importers.sources.formats import (
    MIXTURES,
    STATE_DICTS,
    Format,
    Source,
    identify,
)
from probserve_server.importers.sources.onnx_files import read_graph

_AGENT_READERS = {
    Format.SB3: sb3.read_agent,
    Format.SB2_ZIP: sb2.read_zip,
    Format.SB2_PICKLE: sb2.read_pickled,
}


def import_policy(path: Path, options: PolicyOptions) -> Draft:
    source = identify(path)
    if source.format in MIXTURES:
        raise FileError(
            f"{source.path} is not a TensorFlow checkpoint, a Keras model, a Stable-Baselines "
            "agent, a PyTorch, safetensors or ONNX file, or it is cut short; for a mixture, use "
            "`probserve import mixture`"
        )
    if read_agent := _AGENT_READERS.get(source.format):
        with reading(source.path, "a Stable-Baselines agent"):
            return agents.import_agent(source, read_agent(source.path), options)
    if source.format in STATE_DICTS:
        with reading(source.path, "a state dict"):
            return _import_state_dict(source, options)
    options.refuse("this source, beside which no statistics are looked for", "no_normalize")
    options.refuse("this source, which has no policy class", "assume_mlp")
    if source.format is Format.ONNX:
        with reading(source.path, "an ONNX model"):
            return onnx_policy.import_graph(onnx_policy.Traced.of(read_graph(source.path)), options)
    if source.format is Format.CHECKPOINT:
        with open_checkpoint(source.path) as checkpoint:
            return checkpoint_policy.import_variables(checkpoint_variables(checkpoint), options)
    with reading(source.path, "a Keras model"):
        file = read_keras(source)
        if file.config is None:
            return checkpoint_policy.import_variables(file.variables(), options)
        return keras_policy.import_model(file, options)


def _import_state_dict(source: Source, options: PolicyOptions) -> Draft:
    saved = state_dicts.load(source)
    if sb3_policy_files.is_saved_policy(saved):
        return agents.import_agent(source, sb3_policy_files.read_agent(saved), options)
    return torch_policy.import_state_dict(state_dicts.flatten(source, saved), options)
