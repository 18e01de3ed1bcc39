"""Which head each record of a manifest stands for."""

from collections.abc import Callable
from typing import Any

from probserve_server.models.policy.heads import specs
from probserve_server.models.policy.heads.argmax import ArgmaxHead
from probserve_server.models.policy.heads.base import Head
from probserve_server.models.policy.heads.bernoulli import BernoulliHead
from probserve_server.models.policy.heads.categorical import CategoricalHead
from probserve_server.models.policy.heads.deterministic import DeterministicHead
from probserve_server.models.policy.heads.gaussian import GaussianHead
from probserve_server.models.policy.heads.multi_categorical import MultiCategoricalHead
from probserve_server.models.policy.heads.q_network import QNetworkHead
from probserve_server.models.policy.heads.squashed import SquashedHead
from probserve_server.models.policy.layers import Layers

HEADS: dict[type, Callable[[Any, Layers], Head]] = {
    specs.CategoricalSpec: CategoricalHead,
    specs.QNetworkSpec: QNetworkHead,
    specs.ArgmaxSpec: ArgmaxHead,
    specs.MultiCategoricalSpec: MultiCategoricalHead,
    specs.BernoulliSpec: BernoulliHead,
    specs.GaussianSpec: GaussianHead,
    specs.SquashedSpec: SquashedHead,
    specs.DeterministicSpec: DeterministicHead,
}
