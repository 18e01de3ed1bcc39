"""The flags that XLA reads from the environment when it starts."""

from pathlib import Path

_WIDTH = "--xla_cpu_prefer_vector_width"


def with_vector_width(flags: str, cpuinfo: Path = Path("/proc/cpuinfo")) -> str:
    """The user's `XLA_FLAGS`, with 512-bit vectors if the CPU has them. XLA's default is 256."""
    names_a_file = flags.strip() and not flags.lstrip().startswith("--")
    if names_a_file or _WIDTH in flags or not _has_avx512(cpuinfo):
        return flags
    return f"{_WIDTH}=512 {flags}".strip()


def _has_avx512(cpuinfo: Path) -> bool:
    try:
        with cpuinfo.open() as lines:
            return "avx512f" in next((x for x in lines if x.startswith("flags")), "").split()
    except OSError:
        return False
