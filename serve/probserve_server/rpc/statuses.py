"""Failures as gRPC statuses."""

import grpc

from probserve_server.errors import Failure
from probserve_server.telemetry.grpc_metrics import CODES

_BY_NAME = {CODES[status.value[0]]: status for status in grpc.StatusCode}

# A message travels in a header, and clients refuse large headers.
_LONGEST_MESSAGE = 800


def status(failure: Failure) -> grpc.StatusCode:
    return _BY_NAME[failure.code]


def message(failure: Failure) -> str:
    return str(failure)[:_LONGEST_MESSAGE].encode(errors="replace").decode()
