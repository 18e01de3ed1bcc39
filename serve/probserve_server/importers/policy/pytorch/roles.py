"""Which of a state dict's layers look like the actor's and the critic's, for a suggestion."""

from collections.abc import Sequence
from dataclasses import dataclass

from probserve_server.importers.policy import chains, conventions
from probserve_server.importers.policy.chains import Chain, Layer
from probserve_server.importers.sources.state_dicts import StateDict

MOST_LAYERS = 48
"""Among more than these, no chain is looked for, since the search would take minutes."""


@dataclass(frozen=True)
class Roles:
    actor: Chain
    critic: Chain

    def __str__(self) -> str:
        named = {"--layers": self.actor, "--value-layers": self.critic}
        return " ".join(f"{flag} {','.join(names(x))}" for flag, x in named.items() if x)


def names(chain: Chain) -> list[str]:
    return [layer.name for layer in chain]


def likely_roles(file: StateDict, layers: Sequence[Layer]) -> Roles | None:
    """The actor is the first state dict whose layers, less those named otherwise, form a chain."""
    live = [x for x in layers if not conventions.TARGET.search(x.name)]
    live = [x for x in live if not conventions.SPREAD.search(x.name)]
    valued = [x for x in live if conventions.CRITIC.search(x.name)]
    if not any(x.outputs == 1 for x in valued):
        valued = []  # Such as a Q-network's `q_values`.
    for group in dict.fromkeys(file.groups.values()):
        own = [x for x in live if file.groups[x.kernel] == group and x not in valued]
        if actor := _whole_chain(own):
            return Roles(actor, _critic(actor, valued))
    return None


def _critic(actor: Chain, valued: list[Layer]) -> Chain:
    for shared in range(len(actor)) if valued else ():
        chain = _whole_chain([*actor[:shared], *valued])
        if chain and (chain[0].inputs, chain[-1].outputs) == (actor[0].inputs, 1):
            return chain
    return ()


def _whole_chain(layers: list[Layer]) -> Chain:
    """With as many actions as observations the ends could be joined, so the narrowest end wins."""
    found = chains.whole_chains(layers) if 0 < len(layers) <= MOST_LAYERS else []
    narrowest = min((chain[-1].outputs for chain in found), default=0)
    best = [chain for chain in found if chain[-1].outputs == narrowest]
    return best[0] if len(best) == 1 else ()
