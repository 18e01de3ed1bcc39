"""Failures as gRPC statuses, with their cause as data."""

import re

from probserve.v1.errors_pb2 import ErrorInfo, Status
from probserve_server.errors import Failure
from probserve_server.telemetry.grpc_metrics import CODES

_NUMBERS = {name: number for number, name in enumerate(CODES)}
_ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"

# A message travels in two headers, escaped, and clients refuse more than 8 KiB of them.
_MESSAGE_BYTES = 1000


def number(failure: Failure) -> int:
    return _NUMBERS[failure.code]


def name(failure: Failure) -> str:
    """As gRPC spells it: INVALID_ARGUMENT."""
    return re.sub("(?<=.)(?=[A-Z])", "_", failure.code).upper().replace("CELED", "CELLED")


def message(failure: Failure) -> str:
    return str(failure).encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")


def error_info(failure: Failure) -> ErrorInfo:
    metadata = {
        key: f"{value:g}" if isinstance(value, float) else str(value)
        for key, value in failure.details.items()
    }
    return ErrorInfo(reason=failure.reason, domain="probserve", metadata=metadata)


def status(failure: Failure) -> Status:
    detail = Status.Detail(type_url=_ERROR_INFO, value=error_info(failure).SerializeToString())
    return Status(code=number(failure), message=message(failure), details=[detail])
