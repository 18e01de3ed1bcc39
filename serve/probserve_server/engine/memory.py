"""The bytes that the server holds for its callers: requests arriving, jobs, and unread answers."""

_SMALL_BYTES = 64 << 10


class MemoryBudget:
    """`total` bytes, of which `headroom` are left free for memory that nobody is charged for.

    A further 16th is a reserve for callers that hold at most `small` bytes. It has room for 256 of
    them at least, so a small call is answered while large ones have all the rest.
    """

    def __init__(self, total: int, headroom: int = 0) -> None:
        self.total = total
        self.reserve = total // 16
        self.small = min(_SMALL_BYTES, self.reserve // 256)
        self.usable = total - headroom - self.reserve
        self.held = 0


class Account:
    """What one caller holds of a budget.

    A caller may hold no more than is still free. So one alone gets half of the budget, and N that
    keep asking tend to 1 / (N + 1) each.
    """

    __slots__ = ("_budget", "held")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self.held = 0

    @property
    def room(self) -> int:
        """What is left of its share. Below 0 once others have taken theirs."""
        return self._budget.usable - self._budget.held - self.held

    def take(self, size: int, beyond_share: bool = False) -> bool:
        """Charges `size` bytes, if there is room. `beyond_share` is for bytes that exist anyway."""
        budget = self._budget
        is_within_share = size <= budget.usable - budget.held - self.held
        if not is_within_share and budget.held + size > self._ceiling(size, beyond_share):
            return False
        self.held += size
        budget.held += size
        return True

    def release(self, size: int) -> None:
        self.held -= size
        self._budget.held -= size

    def _ceiling(self, size: int, beyond_share: bool) -> int:
        """What all callers may hold together, if this one is to get more than its share."""
        budget = self._budget
        # A call that only the headroom can hold is let in when next to nothing else is.
        if beyond_share or budget.held <= budget.total // 64:
            return budget.total
        return budget.usable + budget.reserve if self.held + size <= budget.small else 0
