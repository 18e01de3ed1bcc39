"""The bytes that the server holds for its callers: requests arriving, jobs, and unread answers."""

from collections.abc import Callable

_SMALL_BYTES = 64 << 10


class MemoryBudget:
    """`total` bytes, of which `headroom` are left free for memory that nobody is charged for.

    A further 16th is a reserve for callers that hold at most `small` bytes. It has room for 256 of
    them at least, so a small call is answered while large ones have all the rest.

    A message is copied when it is decoded or encoded, one message at a time. The headroom has room
    for a copy as large as the reserve. While something larger is held, the rest of its copy is
    `spare`: kept free as well.

    What a large call frees may stay resident, in holes that the next one does not fit. So once a
    quarter of the total has been in use, `trim` is called for each further 16th that they take.
    """

    def __init__(
        self, total: int, headroom: int = 0, trim: Callable[[], None] = lambda: None
    ) -> None:
        self.total = total
        self.reserve = total // 16
        self.small = min(_SMALL_BYTES, self.reserve // 256)
        self.usable = total - headroom - self.reserve
        self.held = 0
        self.spare = 0
        self._largest: dict[Account, int] = {}
        self._trim = trim
        self._peak = self._taken = 0  # Since the last trim.

    def note_large_charge(self, size: int) -> None:
        self._peak = max(self._peak, self.held)
        self._taken += size
        if self._taken >= self.reserve and 4 * self._peak >= self.total:
            self._trim()
            self._peak, self._taken = self.held, 0

    def note_largest(self, account: "Account", size: int) -> None:
        """`size` is the account's largest charge, or 0 once it has none larger than the reserve."""
        self._largest[account] = size
        if not size:
            del self._largest[account]
        self.spare = max(self._largest.values(), default=self.reserve) - self.reserve


class Account:
    """What one caller holds of a budget.

    A caller may hold no more than is still free. So one alone gets half of the budget, and N that
    keep asking tend to 1 / (N + 1) each.
    """

    __slots__ = ("_budget", "_largest", "held")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._largest = 0
        self.held = 0

    @property
    def room(self) -> int:
        """What is left of its share. Below 0 once others have taken theirs."""
        return self._budget.usable - self._budget.held - self.held

    def take(self, size: int, beyond_share: bool = False) -> bool:
        """Charges `size` bytes, if there is room. `beyond_share` is for bytes that exist anyway."""
        budget = self._budget
        kept_free = max(self.held, budget.spare, size - budget.reserve)
        is_within_share = size <= budget.usable - budget.held - kept_free
        if not is_within_share and budget.held + size > self._ceiling(size, beyond_share):
            return False
        self.held += size
        budget.held += size
        if size > budget.small:
            budget.note_large_charge(size)
            if size > max(budget.reserve, self._largest):
                self._largest = size
                budget.note_largest(self, size)
        return True

    def release(self, size: int) -> None:
        self.held -= size
        self._budget.held -= size
        if self.held < self._largest:
            self._largest = 0
            self._budget.note_largest(self, 0)

    def _ceiling(self, size: int, beyond_share: bool) -> int:
        """What all callers may hold together, if this one is to get more than its share."""
        budget = self._budget
        # A call that only the headroom can hold is let in when next to nothing else is.
        if beyond_share or budget.held <= budget.total // 64:
            return budget.total
        return budget.usable + budget.reserve if self.held + size <= budget.small else 0
