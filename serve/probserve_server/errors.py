"""Failures that are meant to be read by a user. The edges turn them into statuses or exit codes."""

import logging
import secrets

_log = logging.getLogger(__name__)


class Failure(Exception):
    """Something went wrong, and the message says what in the user's terms."""

    code = "Unknown"
    """The canonical status, spelled as metrics label it."""


class InvalidInput(Failure):
    """A call's shape, type, option or value is wrong."""

    code = "InvalidArgument"


class NotFound(Failure):
    """No such model, version or label."""

    code = "NotFound"


class Unsupported(Failure):
    """The model's kind lacks the method."""

    code = "FailedPrecondition"


class OverLimit(Failure):
    """A call is too large, or the queue is full."""

    code = "ResourceExhausted"


class Unavailable(Failure):
    """Still loading, or shutting down. Trying again can help."""

    code = "Unavailable"


class Expired(Failure):
    """The caller's deadline passed."""

    code = "DeadlineExceeded"


class Cancelled(Failure):
    """The caller gave up."""

    code = "Canceled"


class Unauthenticated(Failure):
    """The bearer token is missing or unknown."""

    code = "Unauthenticated"


class Internal(Failure):
    """A bug. The message holds only an id; the log holds the rest."""

    code = "Internal"


class FileError(Failure):
    """A checkpoint, bundle or data file cannot be used."""


class SetupError(Failure):
    """A flag asks for something that cannot be had, such as an absent GPU or a busy port."""


def as_failure(error: Exception) -> Failure:
    """`error` if it is meant for users. Otherwise logs it, and returns only the log entry's id."""
    if isinstance(error, Failure):
        return error
    error_id = secrets.token_hex(6)
    _log.error("internal error %s", error_id, exc_info=error)
    return Internal(f"internal error {error_id}; the server's log has the details")
