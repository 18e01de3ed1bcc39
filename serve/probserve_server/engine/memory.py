"""The bytes that the server holds for its callers: requests arriving, jobs, and unread answers."""


class MemoryBudget:
    """`total` bytes, of which `headroom` are left free for memory that nobody is charged for."""

    def __init__(self, total: int, headroom: int = 0) -> None:
        self.total = total
        self.usable = total - headroom
        self.held = 0


class Account:
    """What one caller holds of a budget.

    A caller may hold no more than is still free. So one alone gets half of the budget, N get
    1 / (N + 1) each, and however long they keep it, a newcomer finds room.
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
        if size > budget.usable - budget.held - self.held:
            # A call that only the headroom can hold is let in when next to nothing else is.
            is_alone = budget.held <= budget.total // 64
            if not (beyond_share or is_alone) or budget.held + size > budget.total:
                return False
        self.held += size
        budget.held += size
        return True

    def release(self, size: int) -> None:
        self.held -= size
        self._budget.held -= size
