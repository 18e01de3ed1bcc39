"""Seeded models of other sizes than the reference cases, each with an independent answer key.

The keys are plain float64 NumPy and SciPy, and share no code with the server.
"""

import json

import numpy as np
from scipy import special, stats


def write_checkpoint(prefix, variables):
    from probserve_server.compute.tensorflow import tf

    prefix.parent.mkdir(parents=True, exist_ok=True)
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(variables),
        shape_and_slices=[""] * len(variables),
        tensors=[tf.constant(value) for value in variables.values()],
    )
    return prefix


def dense_variables(sizes_by_layer, seed=0):
    rng = np.random.default_rng(seed)
    return {
        f"{layer}/{part}": rng.normal(0, 0.5, shape).astype(np.float32)
        for layer, sizes in sizes_by_layer.items()
        for part, shape in (("kernel", sizes), ("bias", sizes[1:]))
    }


class Lm:
    """Word i is `w<i>`, but for `<S>` at 7 and `<UNK>` at the end."""

    def __init__(self, words, embedding, layers, shards, seed=0):
        rng = np.random.default_rng(seed)

        def normal(scale, *shape):
            return scale * rng.standard_normal(shape, np.float32)

        self.words = [f"w{index}" for index in range(words)]
        self.boundary, self.shards = 7, shards
        self.words[7], self.words[-1] = "<S>", "<UNK>"
        self.embedding = normal(1, words, embedding)
        self.layers = []
        for cell, projection in layers:
            kernel = normal((embedding + projection) ** -0.5, embedding + projection, 4 * cell)
            self.layers.append(
                (kernel, normal(0.3, 4 * cell), normal(1.5 * cell**-0.5, cell, projection))
            )
            embedding = projection
        self.softmax = normal(2 * embedding**-0.5, words, embedding)
        self.bias = normal(1.5, words)
        self.bias[7] = np.log(words) - 1

    def variables(self, shadow="{}/ExponentialMovingAverage"):
        """The weights are the shadows; the raw LSTM variables are zeros, and padding is huge."""
        variables = {"model/softmax_b": self.bias, "model/global_step": np.int32(12)}
        height = -(-len(self.words) // self.shards)
        for stem, matrix in (("emb", self.embedding), ("softmax_w", self.softmax)):
            for shard in range(self.shards):
                rows = matrix[shard :: self.shards]
                variables[f"model/{stem}_{shard}"] = np.pad(
                    rows, ((0, height - len(rows)), (0, 0)), constant_values=50
                )
        for index, arrays in enumerate(self.layers):
            for part, array in zip(("W_0", "B", "W_P_0"), arrays, strict=True):
                name = f"model/lstm_{index}/LSTMCell/{part}"
                variables |= {name: np.zeros_like(array), shadow.format(name): array}
        return variables

    def write(self, folder, variables=None):
        write_checkpoint(folder / "model.ckpt-12", variables or self.variables())
        (folder / "vocab.txt").write_text("\n".join(self.words))
        return folder

    def distributions(self, ids):
        """log p(next word) after `<S>`, and after each of `ids`: [len(ids) + 1, words]."""
        states = [(np.zeros(len(p)), np.zeros(p.shape[1])) for _, _, p in self.layers]
        tops = []
        for token in [self.boundary, *ids]:
            x = self.embedding[token].astype(float)
            for index, (kernel, bias, projection) in enumerate(self.layers):
                c, h = states[index]
                i, j, f, o = np.split(np.concatenate([x, h]) @ kernel + bias, 4)
                c = special.expit(f + 1) * c + special.expit(i) * np.tanh(j)
                x = (special.expit(o) * np.tanh(c)) @ projection
                states[index] = c, x
            tops.append(x)
        return special.log_softmax(np.array(tops) @ self.softmax.T + self.bias, axis=1)

    def log_probs(self, ids, given=()):
        rows = self.distributions([*given, *ids])[len(given) : -1]
        return rows[np.arange(len(ids)), ids]


class Mixture:
    """Gaussian columns, then categorical ones. `probabilities[c]` is [components, categories]."""

    def __init__(self, weights, means, covariances, probabilities=()):
        self.weights, self.means, self.covariances = map(np.array, (weights, means, covariances))
        self.probabilities = [np.array(table) for table in probabilities]
        self.reals = self.means.shape[1]
        self.width = self.reals + len(probabilities)

    @classmethod
    def random(cls, form, components, width, categories=(), seed=0):
        rng = np.random.default_rng(seed)
        rank = {"full": width, "low-rank": 2}.get(form, 0)
        loadings = rng.normal(size=(components, width, rank))
        noise = rng.uniform(0.3, 2, (components, width if form in ("full", "diagonal") else 1))
        covariances = loadings @ loadings.transpose(0, 2, 1) + noise[:, :, None] * np.eye(width)
        tables = [rng.dirichlet([2] * count, components) for count in categories]
        return cls(
            rng.dirichlet([8] * components),
            rng.normal(0, 2, (components, width)),
            covariances,
            tables,
        )

    def write(self, path):
        components = [
            [m.tolist(), c.tolist()] for m, c in zip(self.means, self.covariances, strict=True)
        ]
        if self.probabilities:
            components = [
                [g, [t[k].tolist() for t in self.probabilities]] for k, g in enumerate(components)
            ]
        path.write_text(json.dumps([0.0, self.weights.tolist(), components]))
        return path

    def rows(self, count, gaps=0.0, seed=1):
        rng = np.random.default_rng(seed)
        picks = rng.choice(len(self.weights), count, p=self.weights)
        spread = np.linalg.cholesky(self.covariances)[picks] @ rng.normal(
            size=(count, self.reals, 1)
        )
        codes = [rng.integers(0, table.shape[1], (count, 1)) for table in self.probabilities]
        rows = np.hstack([self.means[picks] + spread[..., 0], *codes])
        return np.where(rng.random(rows.shape) < gaps, np.nan, rows)

    def joint(self, row):
        """log p(known cells, component)."""
        known = ~np.isnan(row[: self.reals])
        total = np.log(self.weights)
        for k, (mean, covariance) in enumerate(zip(self.means, self.covariances, strict=True)):
            if known.any():
                root = stats.Covariance.from_cholesky(
                    np.linalg.cholesky(covariance[np.ix_(known, known)])
                )
                total[k] += stats.multivariate_normal(cov=root).logpdf(
                    (row[: self.reals] - mean)[known]
                )
        for code, table in zip(row[self.reals :], self.probabilities, strict=True):
            with np.errstate(divide="ignore"):
                total += 0 if np.isnan(code) else np.log(table[:, int(code)])
        return total

    def log_prob(self, rows):
        return np.array([special.logsumexp(self.joint(row)) for row in rows])

    def given(self, row):
        """The mixture of whole rows, given the known cells. Those have no variance in it."""
        known = ~np.isnan(row[: self.reals])
        means, covariances = [], []
        for mean, covariance in zip(self.means, self.covariances, strict=True):
            gain = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known]).T
            means.append(mean + gain @ (row[: self.reals] - mean)[known])
            covariances.append(covariance - gain @ covariance[known])
        return Mixture(special.softmax(self.joint(row)), means, covariances, self.probabilities)

    def cdf_along(self, direction):
        """Of a row's Gaussian columns, projected on `direction`."""
        centres = self.means @ direction
        spreads = np.sqrt(direction @ self.covariances @ direction)
        return lambda x: stats.norm.cdf(np.asarray(x)[..., None], centres, spreads) @ self.weights


SMALL_LM = Lm(words=2500, embedding=6, layers=[(10, 5), (7, 9), (8, 4)], shards=11)
WIDE_LM = Lm(words=33_001, embedding=8, layers=[(24, 256)], shards=1, seed=1)

_scales = np.array([1e-6, 1, 1e6, 1e-3, 1e3])
_plain = Mixture.random("full", 3, 5, seed=5)
MIXTURES = {
    **{
        form: Mixture.random(form, 3, 6, (3, 2))
        for form in ("full", "diagonal", "isotropic", "low-rank")
    },
    "offset": Mixture(_plain.weights, _plain.means + 1e9, _plain.covariances),
    "scattered": Mixture(
        _plain.weights, _plain.means + np.array([[0], [1e10], [-1e12]]), _plain.covariances
    ),
    "scaled": Mixture(
        _plain.weights, _plain.means * _scales, _plain.covariances * np.outer(_scales, _scales)
    ),
    "wide": Mixture.random("full", 2, 19),
    "one-column": Mixture([0.25, 0.75], [[-1.0], [2.0]], [[[0.5]], [[2.0]]]),
}
PETS = Mixture(
    [0.4, 0.6], [[4.0], [20.0]], [[[1.0]], [[25.0]]], [[[0.9, 0.1, 0.0], [0.0, 1.0, 0.0]]]
)
ARM = dense_variables({"pi/fc0": (3, 8), "pi/out": (8, 2)}) | {
    "pi/logstd": np.float32([-0.5, 0.25])
}
ARM_STATISTICS = {"mean": [1e9, 0.0, -2.0], "var": [4.0, 0.25, 1.0], "epsilon": 1e-4, "clip": 3.0}
