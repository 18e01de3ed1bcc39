"""Everything that `probserve serve` was told."""

from dataclasses import dataclass
from pathlib import Path

from probserve_server.engine.limits import Limits
from probserve_server.repository.sources import Repository

DEMO = Path(__file__).parent.parent / "demo"


@dataclass(frozen=True)
class ServerConfig:
    """The fields after `limits` are the flags of `serve`. Times are in seconds."""

    repository: Repository
    named: tuple[str, ...]
    """The models given by `--model`, which must load."""
    limits: Limits
    required: tuple[str, ...]
    poll: float
    host: str
    port: int
    http_port: int | None
    http_origins: tuple[str, ...]
    ops_port: int
    devices: tuple[str, ...]
    threads: int | None
    drain_delay: float
    drain_timeout: float
    max_connection_age: float
    stall_timeout: float
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    tokens: Path | None
    otlp_endpoint: str | None
    decision_log: Path | None
    decision_log_bytes: int
    decision_log_files: int
