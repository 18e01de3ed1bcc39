"""Protobuf messages as plain JSON, in which every field is present and every number is one."""

from typing import Any


def as_document(message: Any) -> dict[str, Any]:
    """A field that can be unset, and is, is left out. An enum's value is its name."""
    return {
        field.name: _field(field, getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _field(field: Any, value: Any) -> Any:
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = field.message_type.fields_by_name["value"]
        return {key: _value(entry, value[key]) for key in sorted(value)}
    return [_value(field, item) for item in value] if field.is_repeated else _value(field, value)


def _value(field: Any, value: Any) -> Any:
    if field.enum_type:
        return field.enum_type.values_by_number[value].name
    return as_document(value) if field.message_type else value
