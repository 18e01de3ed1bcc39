"""Which encoder each record of a manifest stands for."""

from collections.abc import Callable
from typing import Any

from probserve_server.models.policy.encoders import specs
from probserve_server.models.policy.encoders.base import Encoder
from probserve_server.models.policy.encoders.box import BoxEncoder
from probserve_server.models.policy.encoders.image import ImageEncoder
from probserve_server.models.policy.encoders.multi_binary import MultiBinaryEncoder
from probserve_server.models.policy.encoders.one_hot import OneHotEncoder
from probserve_server.models.policy.layers import Layers

ENCODERS: dict[type, Callable[[Any, str, Layers], Encoder]] = {
    specs.BoxSpec: BoxEncoder,
    specs.ImageSpec: ImageEncoder,
    specs.MultiBinarySpec: MultiBinaryEncoder,
    specs.DiscreteSpec: OneHotEncoder,
    specs.MultiDiscreteSpec: OneHotEncoder,
}
