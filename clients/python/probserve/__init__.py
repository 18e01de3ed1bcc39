"""The Python client of probserve. It needs grpcio, protobuf and NumPy, and never TensorFlow."""

from probserve._agent import Agent
from probserve._async_client import AsyncClient
from probserve._channel import Tls
from probserve._client import Client
from probserve._descriptions import (
    CallLimits,
    ColumnShape,
    ModelInfo,
    Provenance,
    RowShape,
    Stats,
    TableContents,
    VersionInfo,
)
from probserve._errors import Error
from probserve._results import ResponsibilitiesResult, SampleResult, ScoreResult, Token
from probserve._rows import TableRows

__all__ = [
    "Agent",
    "AsyncClient",
    "CallLimits",
    "Client",
    "ColumnShape",
    "Error",
    "ModelInfo",
    "Provenance",
    "ResponsibilitiesResult",
    "RowShape",
    "SampleResult",
    "ScoreResult",
    "Stats",
    "TableContents",
    "TableRows",
    "Tls",
    "Token",
    "VersionInfo",
]
