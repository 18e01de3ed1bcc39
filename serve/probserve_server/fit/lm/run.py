"""One training run, from its start or its checkpoint to a draft bundle."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from probserve_server.bundle.manifest import Provenance
from probserve_server.bundle.writing import Draft
from probserve_server.errors import SetupError
from probserve_server.fit.lm.batches import Batches
from probserve_server.fit.lm.checkpoints import CheckpointFile
from probserve_server.fit.lm.corpus import Corpus
from probserve_server.fit.lm.evaluation import Evaluation
from probserve_server.fit.lm.network import SOFTMAX, is_lstm
from probserve_server.fit.lm.recipe import Recipe
from probserve_server.fit.lm.trainer import Trainer, initial_values
from probserve_server.fit.replicas import Replicas, fingerprint
from probserve_server.models.lm.chunks import softmax_pieces
from probserve_server.models.lm.lstm.spec import VOCABULARY


@dataclass(frozen=True)
class Report:
    """Made after each epoch, and at the end. Perplexities are on the held-out text."""

    epochs: float
    words_per_second: float
    ema_perplexity: float
    raw_perplexity: float
    unknown_share: float
    known_ema_perplexity: float
    known_raw_perplexity: float


class Run:
    """A resumed run ends with the weights that it would have had without the break."""

    def __init__(
        self, corpus: Corpus, recipe: Recipe, checkpoint: Path, replicas: Replicas
    ) -> None:
        if recipe.batch % replicas.count:
            raise SetupError(f"--batch must be a multiple of the {replicas.count} devices")
        self._corpus = corpus
        self._replicas = replicas
        self.batches = Batches(corpus, recipe)
        identity = fingerprint(recipe, corpus.vocabulary.words, corpus.train.ids).hex()
        replicas.agree("their corpus or settings", identity)
        self.checkpoint = CheckpointFile(checkpoint, identity)
        spec = recipe.architecture(len(corpus.vocabulary.words))
        saved = self.checkpoint.load() if replicas.is_chief else None
        self.trainer = Trainer(spec, recipe, saved or initial_values(spec, recipe), replicas)
        self._evaluation = Evaluation(spec, corpus)

    def train(
        self,
        steps: int,
        save_seconds: float,
        on_step: Callable[[int, float], None],
        on_report: Callable[[Report], None],
    ) -> None:
        """Goes on until `steps` are done in all. `on_step` gets that count so far, and the loss."""
        self._replicas.agree("their number of steps", steps)
        self._saved = -math.inf  # So that a place that cannot be written shows at once.
        per_epoch, done = self.batches.per_epoch, self.trainer.steps_done
        while True:
            stop = max(done, min(steps, (done // per_epoch + 1) * per_epoch))
            speed = self._advance(range(done, stop), save_seconds, on_step)
            ema, raw = (self._evaluation.perplexity(self.trainer.weights(a)) for a in (True, False))
            if not math.isfinite(ema.overall + raw.overall):
                raise SetupError("the held-out perplexity is not finite; try a lower --rate")
            known = self._evaluation.unknown_share, ema.known, raw.known
            on_report(Report(stop / per_epoch, speed, ema.overall, raw.overall, *known))
            if (done := stop) >= steps:
                break
        self._replicas.agree("how far they came", done)

    def draft(self, source: str, weights: Literal["ema", "raw"]) -> Draft:
        tensors = {n: np.asarray(w) for n, w in self.trainer.weights(weights == "ema").items()}
        tensors |= softmax_pieces(tensors.pop(SOFTMAX))
        origin = Provenance(
            source=source,
            format="fit",
            step=self.trainer.steps_done,
            weights=weights,
            averaged=tuple(filter(is_lstm, tensors)) if weights == "ema" else (),
        )
        assets = {VOCABULARY: self._corpus.vocabulary.as_asset()}
        return Draft("lm", self.trainer.spec, origin, tensors, assets)

    def _advance(
        self, steps: range, save_seconds: float, on_step: Callable[[int, float], None]
    ) -> float:
        """Returns the words trained on in a second."""
        started = time.monotonic()
        for step in steps:
            loss = self.trainer.step(self.batches[step])
            if not math.isfinite(loss):
                raise SetupError(f"the loss is {loss} at step {step + 1}; try a lower --rate")
            if self._replicas.is_chief and time.monotonic() - self._saved >= save_seconds:
                self.checkpoint.save(self.trainer.values())
                self._saved = time.monotonic()
            on_step(step + 1, loss)
        return len(steps) * self.batches.words_per_step / max(time.monotonic() - started, 1e-9)
