"""Trained models that are objects in this process. They go through the importers of their files."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from probserve_server.bundle.manifest import Provenance
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.mixture.importing import mixture_draft
from probserve_server.importers.mixture.sklearn import estimator_parts
from probserve_server.importers.policy.importing import import_policy
from probserve_server.importers.policy.options import PolicyOptions
from probserve_server.importers.sources.inert import Instance


def kind_of(model: object) -> str:
    """Told by the names of its classes, so that neither library need be installed."""
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in type(model).__mro__}
    if bases & {("keras", "Model"), ("tf_keras", "Model")}:
        return "policy"
    if ("sklearn", "BaseEstimator") in bases:
        return "mixture"
    what = f"the class {model.__name__}" if isinstance(model, type) else _class_name(model)
    raise FileError(
        f"got {what}; expected a fitted scikit-learn mixture or pipeline, a Keras model, or a "
        "path. Save a Stable-Baselines agent or a table to a file first"
    )


def import_estimator(
    estimator: object, columns: list[str] | None, labels: dict[str, list[str]] | None
) -> Draft:
    name = type(estimator).__name__
    origin = Provenance(source=name, format="sklearn")
    return mixture_draft(lambda: estimator_parts(_record(estimator)), name, origin, columns, labels)


def import_keras(model: Any, options: PolicyOptions) -> Draft:
    name = f"the Keras model {model.name!r}"
    if not model.built:
        raise FileError(f"{name} has no weights yet; give it an Input, or call it once")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        try:
            model.save(path)
        except Exception as error:  # Saving runs the code of the user's own layers.
            raise FileError(f"Keras cannot save {name}: {error}") from error
        try:
            draft = import_policy(path, options)
        except FileError as error:
            raise FileError(str(error).replace(str(path), name)) from None
    return replace(draft, provenance=draft.provenance.model_copy(update={"source": model.name}))


def _record(value: Any) -> Any:
    """What reading its pickle would give, without the need for every part to be picklable."""
    if isinstance(value, list | tuple):
        return [_record(item) for item in value]
    if not hasattr(type(value), "fit"):
        return value
    state = {name: _record(item) for name, item in getattr(value, "__dict__", {}).items()}
    return Instance(_class_name(value), state=state)


def _class_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
