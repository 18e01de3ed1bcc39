"""Choosing between a model's saved weights and the moving averages in its optimiser.

When `fit` ends, Keras copies the averages into the model. If the two differ, nothing in the file
says why. In mid-training the optimiser has the averages; `SwapEMAWeights` exchanges the two; and
`restore_best_weights` puts an earlier epoch into the model alone.
"""

import logging
from collections.abc import Iterable

import numpy as np

from probserve_server.importers.policy.options import NeedsFlag
from probserve_server.models.calls import Array

_log = logging.getLogger(__name__)

_CALLBACKS = "SwapEMAWeights or restore_best_weights"


def agree(weights: Array, average: Array) -> bool:
    """But for rounding, since Keras exchanges the two by adding and subtracting."""
    return weights.shape == average.shape and np.allclose(weights, average, rtol=1e-6, atol=0)


def require_choice(pairs: Iterable[tuple[Array, Array]], wanted: str | None) -> None:
    """`pairs` are each variable and its average, and `wanted` is `--weights`, if it is `ema`."""
    if all(agree(*pair) for pair in pairs):
        return
    if wanted is None:
        raise NeedsFlag(
            "the model's weights differ from its optimiser's moving averages, and the file does "
            "not say which to serve. Add --weights raw for the model's, which Keras uses when it "
            f"loads the file, and which are right after {_CALLBACKS}; or --weights ema for the "
            "optimiser's, which are the averages if training was saved part-way without those"
        )
    _log.warning("the optimiser's values are used; after %s, use --weights raw", _CALLBACKS)
