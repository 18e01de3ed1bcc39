"""Everything that `probserve serve` was told."""

from dataclasses import dataclass
from pathlib import Path

from probserve_server.limits import Limits

DEMO = Path(__file__).parent.parent / "demo"


@dataclass(frozen=True)
class Settings:
    """The fields after `limits` are the flags of `serve`. Times are in seconds."""

    repository: Path | None
    named: dict[str, Path]
    limits: Limits
    required: tuple[str, ...]
    host: str
    port: int
    ops_port: int
    devices: tuple[str, ...]
    threads: int | None
    drain_delay: float
    drain_timeout: float
