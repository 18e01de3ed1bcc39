"""What a call needs before its cost can be known: a model that takes it, and its tables' rows."""

from probserve_server.engine.limits import Limits
from probserve_server.errors import Failure, InvalidField, Unsupported
from probserve_server.models.base import Model
from probserve_server.models.calls import TEXT_BYTES, Call, Outputs, TableRows
from probserve_server.models.table.table import FeatureTable
from probserve_server.repository.catalog import Catalog, Servable


def route(catalog: Catalog, call: Call) -> Servable:
    """The version that the call names, if it is a model with the call's method and options."""
    servable = catalog.find(call.model)
    model = servable.content
    if isinstance(model, FeatureTable):
        raise Unsupported(
            f"{servable.name!r} is a feature table; name its rows in a call to a model"
        )
    options = model.options.get(call.method)
    if options is None or not options.issuperset(call.options) or call.stream:
        _check_method(servable.name, model, call)
    return servable


def fill_from_tables(catalog: Catalog, call: Call, limits: Limits) -> Outputs:
    """Copies the rows into the call, so that no table need outlive it. Returns the versions."""
    versions = {}
    for field, wanted in (call.table_rows or {}).items():
        table, versions[f"{field}_table"] = _find_table(catalog, field, wanted)
        selection = table.select(field, wanted)
        size = selection.size
        limits.check_message(f"the rows that {field} names hold", size)
        limits.check_decoding(TEXT_BYTES * selection.texts)
        setattr(call, field, selection.take())
        call.size += size
    call.table_rows = None
    return versions


def _find_table(catalog: Catalog, field: str, wanted: TableRows) -> tuple[FeatureTable, str]:
    try:
        servable = catalog.find(wanted.table)
    except Failure as failure:
        failure.args = (f"{field}: the table cannot be read: {failure}",)
        failure.details["field"] = field
        raise
    if not isinstance(servable.content, FeatureTable):
        raise InvalidField(field, f"{servable.name!r} is a model; expected a feature table")
    return servable.content, f"{servable.name}:{servable.version}"


def _check_method(name: str, model: Model, call: Call) -> None:
    if call.method not in model.options:
        cause = model.lacks.get(call.method, f"it has {' and '.join(model.options)}")
        raise Unsupported(f"model {name!r} has no method {call.method}; {cause}")
    if call.stream and not model.streams:
        raise Unsupported(f"model {name!r} cannot stream its samples; use Sample")
    allowed = model.options[call.method]
    for option in call.options:
        if option in model.lacks:
            cause = model.lacks[option]
            raise InvalidField(option, f"model {name!r} does not have this option, since {cause}")
        if option not in allowed:
            raise InvalidField(
                option,
                f"model {name!r} has no such option for {call.method}; "
                f"it takes {', '.join(sorted(allowed)) or 'none'}",
            )
