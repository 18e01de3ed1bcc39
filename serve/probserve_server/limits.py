"""How much work a call, a model and the whole server may hold."""

from dataclasses import dataclass

from probserve_server.errors import OverLimit

# Released clients split a call by the numbers in its refusal, so every refusal for size keeps the
# form "N units; the limit is M".


@dataclass(frozen=True)
class Limits:
    """Each field is set by the flag of the same name. A language model's rows are its tokens."""

    max_message_bytes: int = 64 << 20
    max_call_rows: int = 100_000
    max_queue_calls: int = 20_000
    max_queue_rows: int = 500_000
    max_queue_bytes: int = 256 << 20
    max_total_rows: int = 2_000_000
    max_total_bytes: int = 1 << 30
    max_bundle_bytes: int = 64 << 30

    def check_call(self, count: int, unit: str) -> None:
        """Refuses a call of `count` rows or tokens if that is too many."""
        if count > self.max_call_rows:
            raise OverLimit(
                f"the call comes to {count:,} {unit} or more; "
                f"the limit is {self.max_call_rows:,} (--max-call-rows)"
            )

    def check_message(self, what: str, size: int) -> None:
        if size > self.max_message_bytes:
            raise OverLimit(
                f"{what} {size:,} bytes; "
                f"the limit is {self.max_message_bytes:,} (--max-message-bytes)"
            )
