"""Language models in formats that are recognised only in order to be refused by name."""

from pathlib import Path

from probserve_server.errors import FileError

NO_GGUF = "GGUF is not supported; import the Hugging Face model that it was made from"

_GGUF = f"a GGUF file. {NO_GGUF}"
_ARPA = "an ARPA file. N-gram models are not supported; only LSTMs and Transformers are"
_BY_START = {b"GGUF": _GGUF, b"\\data\\": _ARPA, b"mmap lm ": f"KenLM's binary form of {_ARPA}"}
_BY_NAME = {"*.gguf": _GGUF, "*.arpa": _ARPA, "*.arpa.gz": _ARPA}


def refuse_other_lm(path: Path) -> None:
    """`path` is a file, or a folder in which nothing else was found."""
    for pattern, what in _BY_NAME.items():
        for file in sorted(path.glob(pattern)) if path.is_dir() else [path]:
            if file.match(pattern) and file.is_file():
                raise FileError(f"{file} is {what}")
    if path.is_file():
        with path.open("rb") as opened:
            start = opened.read(256).lstrip()
        for mark, what in _BY_START.items():
            if start.startswith(mark):
                raise FileError(f"{path} is {what}")
