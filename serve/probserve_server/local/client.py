"""A repository behind the methods of `probserve.Client` that the command line uses."""

from typing import TYPE_CHECKING, Any

from probserve import ModelInfo, ResponsibilitiesResult, SampleResult, ScoreResult
from probserve_server.local.errors import in_python_terms
from probserve_server.local.loading import loading, open_catalog
from probserve_server.repository.sources import Repository

if TYPE_CHECKING:
    from probserve_server.local.model import LocalModel


class LocalClient:
    """It loads a version when that is first named. It belongs to one thread."""

    def __init__(self, repository: Repository, timeout: float | None, lists_versions: bool) -> None:
        """With `lists_versions`, describing a model loads every version that a server would."""
        with loading("TensorFlow"):
            self._catalog = open_catalog(repository, {}, "auto", None)
        self._timeout = timeout
        self._lists_versions = lists_versions
        self._models: dict[str, LocalModel] = {}

    def score(self, model: str, *rows: Any, **options: Any) -> ScoreResult:
        return self._load(model).score(*rows, timeout=self._timeout, **options)

    def sample(self, model: str, *rows: Any, **options: Any) -> SampleResult:
        return self._load(model).sample(*rows, timeout=self._timeout, **options)

    def responsibilities(self, model: str, *rows: Any, **options: Any) -> ResponsibilitiesResult:
        return self._load(model).responsibilities(*rows, timeout=self._timeout, **options)

    def model(self, model: str) -> ModelInfo:
        from probserve_server.local.model import describe

        with loading(model):
            if self._lists_versions and ":" not in model:
                self._catalog.load_served(model)
            else:
                self._catalog.find(model)
            return describe(self._catalog, model)

    def models(self) -> list[ModelInfo]:
        """Each is freed before the next is loaded."""
        with in_python_terms():
            self._catalog.scan()
        found = []
        for name in sorted(self._catalog.entries):
            found.append(self.model(name))
            self._catalog.unload(name)
        return found

    def close(self) -> None:
        self._catalog.close()

    def _load(self, reference: str) -> "LocalModel":
        if reference not in self._models:
            from probserve_server.local.model import LocalModel

            with loading(reference, shows_progress=False):
                self._models[reference] = LocalModel(self._catalog, reference, False, self.close)
        return self._models[reference]
