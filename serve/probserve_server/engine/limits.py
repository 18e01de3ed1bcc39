"""How much work a call, a model and the whole server may hold."""

from dataclasses import dataclass

from probserve_server.bundle.layout import MAX_BUNDLE_BYTES
from probserve_server.errors import QueueFull, TooLarge
from probserve_server.models.base import KV_CACHE_BYTES


@dataclass(frozen=True)
class Limits:
    """Each field is set by the flag of the same name. A language model's rows are its tokens."""

    max_message_bytes: int = 64 << 20
    max_call_rows: int = 100_000
    max_queue_calls: int = 20_000
    max_queue_rows: int = 500_000
    max_queue_bytes: int = 256 << 20
    max_queue_seconds: float = 20.0
    max_total_rows: int = 2_000_000
    max_total_bytes: int = 1 << 30
    max_kv_cache_bytes: int = KV_CACHE_BYTES
    max_bundle_bytes: int = MAX_BUNDLE_BYTES

    def check_rows(self, count: int, unit: str = "rows") -> None:
        """Refuses a call that has at least `count` rows or tokens, if that is too many."""
        if count > self.max_call_rows:
            raise self.too_large("max_call_rows", count, unit, more=True)

    def check_message(self, what: str, size: int) -> None:
        if size > self.max_message_bytes:
            raise self.too_large("max_message_bytes", size, "bytes", what)

    @property
    def max_decoding_bytes(self) -> int:
        """The most that one request may take as objects, beyond its data."""
        return max(self.max_total_bytes // 4, 16 << 20)

    @property
    def max_idle_block_bytes(self) -> int:
        """The largest freed block that may stay resident. Nobody is charged for those."""
        return max(self.max_total_bytes // 32, 2 << 20)

    def check_decoding(self, size: int) -> None:
        if size > (limit := self.max_decoding_bytes):
            problem = f"decoding the request would take {size:,} bytes or more"
            raise too_large(problem, size, "bytes", limit, "--max-total-bytes")

    def too_large(
        self, name: str, size: int, unit: str, what: str = "the call comes to", more: bool = False
    ) -> TooLarge:
        """The refusal of a call that is over the limit `name` by itself."""
        return too_large(f"{what} {size:,} {unit}{' or more' * more}", size, unit, *self._of(name))

    def queue_full(self, name: str, unit: str, whose: str) -> QueueFull:
        limit, flag = self._of(name)
        message = f"{whose} is full; the limit is {limit:,} {unit} ({flag})"
        return QueueFull(message, unit=unit, limit=limit, flag=flag)

    def _of(self, name: str) -> tuple[int, str]:
        return getattr(self, name), "--" + name.replace("_", "-")


def too_large(problem: str, size: int, unit: str, limit: int, flag: str) -> TooLarge:
    """`problem` ends in "N units", since released clients split by "N units; the limit is M"."""
    message = f"{problem}; the limit is {limit:,} ({flag})"
    return TooLarge(message, size=size, unit=unit, limit=limit, flag=flag)
