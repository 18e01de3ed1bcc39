"""An image of bytes, with its channels last or first."""

from typing import NoReturn

import numpy as np

from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.errors import InvalidField
from probserve_server.models import inputs
from probserve_server.models.calls import Array, Payload
from probserve_server.models.policy.encoders.base import Encoder
from probserve_server.models.policy.encoders.nature_cnn import NatureCnn
from probserve_server.models.policy.encoders.specs import ImageSpec
from probserve_server.models.policy.layers import Layers


class ImageEncoder(Encoder):
    """Its rows are uint8 [rows, height, width, channels], which is how a CPU convolves best."""

    def __init__(self, part: ImageSpec, place: str, layers: Layers) -> None:
        self.row = part.row()
        self._part = part
        self._cnn = NatureCnn(part.shape, part.cnn, place, layers) if part.cnn else None
        self.flops = self._cnn.flops if self._cnn else 0

    def measure(self, payload: Payload | None) -> tuple[int, int]:
        images = self._images(payload)
        # Other types are checked through a few flags a pixel.
        return len(images), images.size * (1 if images.dtype == np.uint8 else 4)

    def read(self, payload: Payload | None) -> Array:
        images = self.replayable(payload)
        if images.shape[1:] == self._part.shape:
            return np.ascontiguousarray(images.transpose(0, 2, 3, 1))
        return images

    def replayable(self, payload: Payload | None) -> Array:
        images = self._images(payload)
        if images.dtype == np.uint8:
            return images
        with np.errstate(invalid="ignore"):
            pixels = images.astype(np.uint8)
        cells, good = (array.reshape(len(images), -1) for array in (images, pixels == images))
        inputs.require("given", cells, good, "a whole number from 0 to 255, not yet scaled")
        return pixels

    def features(self, rows: Tensor, role: str) -> Tensor:
        pixels = tf.cast(rows, tf.float32)
        if self._part.scaled:
            pixels /= 255
        if self._cnn:
            return self._cnn(pixels, role)
        return tf.reshape(tf.transpose(pixels, (0, 3, 1, 2)), (-1, self.row.width))

    def _images(self, payload: Payload | None) -> Array:
        """In the caller's layout. A flat row could be in either, so it is refused."""
        if not isinstance(payload, np.ndarray):
            self._refuse("missing" if payload is None else "got rows that are no tensor")
        if payload.ndim not in (3, 4) or payload.shape[-3:] not in (
            self._part.shape,
            self.row.shape,
        ):
            self._refuse(f"got shape {list(payload.shape)}")
        if not payload.size:
            inputs.refuse_empty("given")
        return payload if payload.ndim == 4 else payload[None]

    def _refuse(self, problem: str) -> NoReturn:
        layouts = f"{list(self.row.shape)} or {list(self._part.shape)}"
        raise InvalidField("given", f"{problem}; expected an image of {layouts}, or rows of them")
