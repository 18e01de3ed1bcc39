"""A matrix with a row per word is stored in chunks, so that loading never holds all of it twice."""

from probserve_server.models.calls import Array

SOFTMAX_CHUNK = 2048
"""Words per chunk."""

SOFTMAX = "softmax.weights"


def chunk_rows(name: str, words: int) -> dict[str, slice]:
    """Each chunk's name in a bundle, and the words that it holds."""
    starts = enumerate(range(0, words, SOFTMAX_CHUNK))
    return {f"{name}.{i}": slice(start, min(words, start + SOFTMAX_CHUNK)) for i, start in starts}


def softmax_pieces(matrix: Array) -> dict[str, Array]:
    """The output layer, [words, hidden], as a bundle's tensors."""
    return {name: matrix[rows] for name, rows in chunk_rows(SOFTMAX, len(matrix)).items()}
