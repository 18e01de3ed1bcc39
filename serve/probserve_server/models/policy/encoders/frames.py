"""Frames that were normalised first, and then stacked.

A stack starts an episode with frames of zeros, which in training were never normalised. Callers
stack raw frames, so such a frame becomes the mean here, which normalises to zeros.
"""

from collections.abc import Sequence

import numpy as np

from probserve_server.models.calls import Array
from probserve_server.models.policy.encoders.base import Encoder
from probserve_server.models.policy.encoders.box import BoxEncoder


def fill_padding(parts: Sequence[Array], encoders: Sequence[Encoder], frames: int) -> list[Array]:
    """A frame is padding if it is not the last, and it and all before it are zeros in every box."""
    boxes = {i: encoder for i, encoder in enumerate(encoders) if isinstance(encoder, BoxEncoder)}
    stacks = {
        index: parts[index].reshape(len(parts[index]), -1, frames, box.part.shape[-1] // frames)
        for index, box in boxes.items()
    }
    has_data = np.any([stack.any(axis=(1, 3)) for stack in stacks.values()], axis=0)
    has_data[:, -1] = True
    padding = ~np.logical_or.accumulate(has_data, axis=1)[:, None, :, None]
    filled = list(parts)
    for index, box in boxes.items():
        if box.statistics:
            mean = box.statistics[0].reshape(stacks[index].shape[1:])
            filled[index] = np.where(padding, mean, stacks[index]).reshape(parts[index].shape)
    return filled
