"""Failures as the one exception that the client raises."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

import probserve
from probserve import _errors
from probserve.v1.inference_pb2 import MultiplexResponse
from probserve_server.errors import Failure, FileError, SetupError
from probserve_server.transport.codecs import statuses

_SWITCHES = "assume-mlp|categorical|deterministic|no-normalize|header|q-values|squash"
_VALUED = (
    "action-high|action-low|activation|alpha|array|average|columns|encoding|epsilon|ignore|key"
    "|labels|layers|log-std-range|log-std|missing|negative-slope|noise-std|normalize|separator"
    "|sheet|text|value-layers|vocab|weights"
)
_START = r"(?<![^\s(`])--"
_REWORDINGS = {
    r"`probserve import (\w+) --(\w+)`": r'`publish(..., kind="\1", \2=...)`',
    r"`probserve import (\w+)`": r'`publish(..., kind="\1")`',
    rf"{_START}no-header\b": "header=False",
    rf"{_START}({_SWITCHES})\b": lambda found: f"{_keyword(found)}=True",
    rf"{_START}(weights|activation|log-std) (raw|ema|leaky_relu|\S+(?=, and if not))": (
        lambda found: f'{_keyword(found)}="{found[2]}"'
    ),
    rf"{_START}({_VALUED})\b": lambda found: f"`{_keyword(found)}`",
}


def as_error(failure: Failure) -> probserve.Error:
    """What a client would make of it, had a server sent it."""
    code, info = statuses.number(failure), statuses.error_info(failure)
    return _errors.from_reply(
        MultiplexResponse.Error(code=code, message=statuses.message(failure), info=info)
    )


@contextmanager
def in_python_terms() -> Iterator[None]:
    """Around the work of `load` and `publish`, whose messages are written for the command line."""
    try:
        yield
    except FileError as failure:
        raise _errors.invalid(_with_keywords(str(failure))) from None
    except SetupError as failure:
        code = grpc.StatusCode.FAILED_PRECONDITION
        raise probserve.Error(code, str(failure), code.name) from None
    except Failure as failure:
        raise as_error(failure) from None
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise _errors.invalid(f"{where}{error.strerror or error}") from None


def _with_keywords(message: str) -> str:
    for pattern, wording in _REWORDINGS.items():
        message = re.sub(pattern, wording, message)  # type: ignore[call-overload]
    return message


def _keyword(flag: re.Match[str]) -> str:
    return flag[1].replace("-", "_")
