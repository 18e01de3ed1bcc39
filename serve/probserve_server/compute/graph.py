"""A model's weights on its device, and the programs that use them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import DTypeLike, NDArray

from probserve_server.compute.callables import make_callable
from probserve_server.compute.devices import Device
from probserve_server.compute.signatures import Observe, Signatures
from probserve_server.compute.tensorflow import Tensor, tf

# Weights go to the device in groups, so that the host never holds much more than one of them.
_UPLOAD_BYTES = 64 << 20
_CONSTANT_BYTES = 64 << 10


class Program:
    """A prebuilt function from arrays to named arrays. It runs on the thread that calls it."""

    def __init__(
        self, run: Callable[..., Sequence[Any]], names: Sequence[str], observe: Observe | None
    ) -> None:
        self._run = run
        self._names = names
        self._observe = observe

    def __call__(self, *inputs: NDArray[Any]) -> dict[str, Any]:
        """`inputs` must have exactly the declared types: TensorFlow does not convert them."""
        results = self._run(*inputs)
        if self._observe is not None:
            self._observe(inputs, results)
        return dict(zip(self._names, results, strict=False))


class Graph:
    """One TensorFlow graph and its session. Built by one thread, then never changed."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.graph = tf.Graph()
        self._session = tf.compat.v1.Session(graph=self.graph, config=_config(device))
        self._uploads: list[tuple[Tensor, NDArray[Any], Any]] = []
        self._signatures = Signatures()

    @contextmanager
    def building(self) -> Iterator[None]:
        """Operations made inside belong to this graph and its device."""
        with self._scope():
            yield
        self._upload()

    def input(self, dtype: DTypeLike, *shape: int | None) -> Tensor:
        return tf.compat.v1.placeholder(dtype, shape)

    def variable(self, array: NDArray[Any], growable: bool = False) -> Tensor:
        """A `tf.Variable` that starts as `array`."""
        source = tf.compat.v1.placeholder(array.dtype, array.shape)
        shape = [None] * array.ndim if growable else None
        variable = tf.Variable(source, trainable=False, shape=shape)
        self._uploads.append((source, array, variable.initializer))
        if sum(array.nbytes for _, array, _ in self._uploads) > _UPLOAD_BYTES:
            self._upload()
        return variable

    def weight(self, array: NDArray[Any]) -> Tensor:
        """`array`, kept on the device."""
        # A constant is quicker to read than a variable, but is copied into the graph's text.
        if array.nbytes <= _CONSTANT_BYTES:
            return tf.constant(array)
        return self.variable(array).read_value()

    def program(self, inputs: Sequence[Tensor], outputs: Mapping[str, Tensor]) -> Program:
        with self._scope():
            probes, observe = self._signatures.watch(inputs, outputs.values())
        run = make_callable(self._session, inputs, [*outputs.values(), *probes])
        return Program(run, list(outputs), observe)

    def close(self) -> None:
        """Frees the weights and everything that was compiled for them."""
        self._session.close()

    @contextmanager
    def _scope(self) -> Iterator[None]:
        with self.graph.as_default(), tf.device(f"/device:{str(self.device).upper()}"):
            yield

    def _upload(self) -> None:
        if self._uploads:
            sources, arrays, initializers = zip(*self._uploads, strict=True)
            self._uploads = []
            self._session.run(initializers, dict(zip(sources, arrays, strict=True)))


def _config(device: Device) -> Any:
    config = tf.compat.v1.ConfigProto(
        # -1 runs operations on the calling thread; a hand-over costs more than a small model.
        inter_op_parallelism_threads=-1,
        intra_op_parallelism_threads=device.threads,
        # Index arithmetic in int32 has only host kernels.
        allow_soft_placement=True,
        device_count={} if device.is_gpu else {"CPU": device.index + 1, "GPU": 0},
    )
    config.gpu_options.allow_growth = True
    # The optimiser adds seconds to a large model's load, and makes none of these graphs faster.
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config
