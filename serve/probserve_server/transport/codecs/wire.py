"""Parsing protobuf within bounds.

Two bytes on the wire can become a hundred in memory, so a large message is first walked without
building anything, to count its rows and the objects that it would become.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError

from probserve_server.engine.limits import Limits
from probserve_server.errors import InvalidInput

SMALL_BYTES = 64 << 10
"""However a message of this size is made, it is harmless to parse."""

_FIELDS_PER_TURN = 2048

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5

# Bytes in the parsed message and then in Python, beyond the data itself.
_FIELD_BYTES = 96
_MESSAGE_BYTES = 256
_PACKED_VARINT_BYTES = 24

_NOT_VARINTS = {
    FieldDescriptor.TYPE_STRING,
    FieldDescriptor.TYPE_BYTES,
    FieldDescriptor.TYPE_DOUBLE,
    FieldDescriptor.TYPE_FLOAT,
}

Data = bytes | bytearray


def measure(message_type: Any, data: Data, limits: Limits) -> Iterator[None]:
    """Raises TooLarge if the message is over the limits. It yields every few milliseconds."""
    try:
        yield from _Meter(data, limits).walk(message_type.DESCRIPTOR, 0, len(data))
    except (DecodeError, IndexError):
        raise _malformed(message_type) from None


def parse(message_type: Any, data: Data) -> Any:
    """For a message that is small, or has passed `measure`. Raises InvalidInput if malformed.

    A bytearray that parses is emptied, since reading a tensor from the message copies it again.
    """
    try:
        message = message_type.FromString(data)
    except DecodeError:
        raise _malformed(message_type) from None
    if type(data) is bytearray:
        data.clear()
    return message


def pieces(data: Data) -> Iterator[Data]:
    """A message as shorter ones of its type, each of which is small or else a single field."""
    first = 0
    if len(data) > SMALL_BYTES:
        try:
            for _, start, _, stop in _fields(data, 0, len(data)):
                if stop - first > SMALL_BYTES and start > first:
                    yield data[first:start]
                    first = start
        except (DecodeError, IndexError):
            pass  # The last piece holds the fault, and parsing it reports that.
    yield data[first:] if first else data


def outline(message_type: Any, data: Data) -> Any:
    """Only the short fields near the top, such as ids and names, of a message that was refused."""
    message = message_type()
    try:
        _outline(message, data, 0, len(data), depth=3)
    except (DecodeError, IndexError):
        message.Clear()
    return message


def _malformed(message_type: Any) -> InvalidInput:
    return InvalidInput(f"the request is not a valid {message_type.__name__}")


def _outline(message: Any, data: Data, start: int, stop: int, depth: int) -> None:
    children = _layout(message.DESCRIPTOR)[0]
    for tag, first, body, end in islice(_fields(data, start, stop), 16):
        if end - first <= 256:
            message.MergeFromString(bytes(data[first:end]))
        elif depth > 1 and tag in children and not children[tag].GetOptions().map_entry:
            field = message.DESCRIPTOR.fields_by_number[tag >> 3]
            child = getattr(message, field.name)
            child = child.add() if field.is_repeated else child
            child.SetInParent()
            _outline(child, data, body, end, depth - 1)


class _Meter:
    """Stops at the first limit that is passed, so its time is bounded by them too."""

    def __init__(self, data: Data, limits: Limits) -> None:
        self._data = data
        self._limits = limits
        # Columns are entries too, and a low limit on rows must not refuse a wide table.
        self._most_entries = max(limits.max_call_rows, SMALL_BYTES) + 16
        self._room = limits.max_decoding_bytes
        self._walked = 0

    def walk(self, descriptor: Descriptor, start: int, stop: int) -> Iterator[None]:
        children, packed = _layout(descriptor)
        entries = 0
        for tag, _, body, end in _fields(self._data, start, stop):
            self._walked += 1
            if not self._walked % _FIELDS_PER_TURN:
                yield
            self._room -= _FIELD_BYTES
            if tag in children:
                self._room -= _MESSAGE_BYTES - _FIELD_BYTES
                yield from self.walk(children[tag], body, end)
            elif tag in packed:
                self._room -= _PACKED_VARINT_BYTES * self._count_varints(body, end)
            entries += tag & 7 == _DELIMITED
            if entries > self._most_entries:
                self._limits.check_rows(entries - 16)
            if self._room < 0:
                self._limits.check_decoding(self._limits.max_decoding_bytes - self._room)

    def _count_varints(self, start: int, stop: int) -> int:
        if stop - start < 1024:
            return stop - start  # A bound is near enough.
        return int(np.count_nonzero(np.frombuffer(self._data, "i1", stop - start, start) >= 0))


@cache
def _layout(descriptor: Descriptor) -> tuple[dict[int, Any], set[int]]:
    """By tag: the types of the fields that are messages, and the fields of packed varints."""
    tags = {field.number << 3 | _DELIMITED: field for field in descriptor.fields}
    children = {tag: field.message_type for tag, field in tags.items() if field.message_type}
    return children, {
        t for t, f in tags.items() if t not in children and f.type not in _NOT_VARINTS
    }


def _fields(data: Data, start: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's tag, and where it starts, where its value starts, and where it ends."""
    while start < stop:
        tag, body = data[start], start + 1
        if tag > 127:
            tag, body = _varint(data, start)
        if (form := tag & 7) == _DELIMITED:
            size, body = (data[body], body + 1) if data[body] < 128 else _varint(data, body)
            end = body + size
        elif form == _VARINT:
            end = _varint(data, body)[1]
        elif form in (_FIXED64, _FIXED32):
            end = body + (8 if form == _FIXED64 else 4)
        else:
            raise DecodeError
        if end > stop:
            raise DecodeError
        yield tag, start, body, end
        start = end


def _varint(data: Data, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for place in range(10):
        byte = data[start + place]
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, start + place + 1
    raise DecodeError
