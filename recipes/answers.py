"""The answers that `probserve doctor` expects of the demo models.

They come from the stored weights through float64 NumPy and SciPy, and share no code with the
server. `python -m recipes.answers` writes them.
"""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from scipy import special, stats

PACKAGE = Path(__file__).parent.parent / "serve/probserve_server"
SEED, DRAWS = 7, 12


def demo(name):
    """A model's architecture, and its weights in float64."""
    folder = PACKAGE / "demo" / name / "1"
    weights = load_file(folder / "weights.safetensors")
    architecture = json.loads((folder / "model.json").read_text())["architecture"]
    return architecture, {key: array.astype(float) for key, array in weights.items()}


def uniforms(count):
    """The random numbers of a call's first row, [DRAWS, count]: SplitMix64 from each draw's key."""
    gamma = np.uint64(0x9E3779B97F4A7C15)

    def mix(bits):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
        return bits

    keys = mix(mix(np.uint64([SEED]) + gamma) ^ np.arange(DRAWS, dtype=np.uint64))
    bits = mix(keys[:, None] + gamma * np.arange(1, count + 1, dtype=np.uint64))
    return ((bits >> np.uint64(12)) + 0.5) / 2**52


def call(method, results, **fields):
    return {"method": method, **fields, "results": results}


class Lstm:
    def __init__(self):
        self.architecture, self.weights = demo("lm")
        words = (PACKAGE / "demo/lm/1/vocab.txt").read_text(encoding="utf-8").split()
        self.words, self.start = words, words.index("<S>")
        pieces = sorted(name for name in self.weights if name.startswith("softmax.weights."))
        self.output = np.vstack([self.weights[name] for name in pieces])

    def following(self, ids):
        """log p(next word) after `<S>`, and after each of `ids`."""
        kernel, bias, projection = (
            self.weights[f"lstm.0.{part}"] for part in ("kernel", "bias", "projection")
        )
        cell, hidden, tops = np.zeros(len(projection)), np.zeros(projection.shape[1]), []
        for token in [self.start, *ids]:
            gates = np.hstack([self.weights["embedding"][token], hidden]) @ kernel + bias
            enter, new, forget, leave = gates.reshape(4, -1)
            cell *= special.expit(forget + self.architecture["forget_bias"])
            cell += special.expit(enter) * np.tanh(new)
            hidden = (special.expit(leave) * np.tanh(cell)) @ projection
            tops.append(hidden)
        return special.log_softmax(tops @ self.output.T + self.weights["softmax.bias"], axis=1)

    def ids(self, text):
        return [self.words.index(word) for word in text.split()]

    def score(self, text):
        ids = self.ids(text)
        return self.following(ids)[np.arange(len(ids) + 1), [*ids, self.start]]

    def greedy(self, prompt, count):
        ids, log_probs = [], []
        while len(ids) < count and self.start not in ids:
            scores = self.following(self.ids(prompt) + ids)[-1]
            ids.append(scores.argmax())
            log_probs.append(scores.max())
        return {"token_ids": [ids], "token_log_probs": [log_probs]}


def lm():
    model, prompt = Lstm(), "And God said"
    # The output layer takes another route for a couple of hundred prefixes than for a few.
    texts = {
        "a short text": [prompt, "said God And"],
        "many texts": [f"{word} of the LORD" for word in model.words[10:60]],
    }
    calls = {
        title: call("score", {"token_log_probs": list(map(model.score, rows))}, values=rows)
        for title, rows in texts.items()
    }
    best = model.greedy(prompt, 6)
    for title, options in {
        "a greedy sample": {"greedy": True},
        "a sample with top_k": {"top_k": 1, "seed": SEED},
        "a sample with top_p": {"top_p": 1e-4, "seed": SEED},
    }.items():
        calls[title] = call("sample", best, given=[prompt], options=options | {"max_tokens": 6})
    return {"bound": 1e-4, "calls": calls}


def iris():
    _, weights = demo("iris")
    log_shares = np.log(weights["weights"])
    means, covariances = weights["factor.0.means"], weights["factor.0.covariances"]

    def posterior(row):
        """log p(known cells), the responsibilities, and the row with its gaps' expectations."""
        known, joint, guesses = ~np.isnan(row), log_shares.copy(), []
        for k, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
            inner = covariance[known][:, known]
            joint[k] += stats.multivariate_normal.logpdf(row[known], mean[known], inner)
            guesses.append(mean + np.linalg.solve(inner, (row - mean)[known]) @ covariance[known])
        return special.logsumexp(joint), special.softmax(joint), special.softmax(joint) @ guesses

    def results(rows, *names):
        columns = zip(*map(posterior, np.array(rows, float)), strict=True)
        return dict(zip(names, columns, strict=False))

    whole = [[5.1, 3.5, 1.4, 0.2], [6.0, 2.8, 4.9, 1.6], [6.9, 3.1, 5.8, 2.2], [9.0, 1.0, 1.0, 4.0]]
    gapped = [[6.1, 2.9, None, 1.6], [None, 3.0, 4.8, None]]
    noise = uniforms(len(means) + means.shape[1])
    picks = np.argmax(log_shares + stats.gumbel_r.ppf(noise[:, : len(means)]), axis=1)
    normal = stats.norm.ppf(noise[:, len(means) :, None])
    drawn = means[picks] + (np.linalg.cholesky(covariances)[picks] @ normal)[..., 0]
    names = "log_prob", "responsibilities", "imputed"
    calls = {
        "complete rows": call("responsibilities", results(whole, *names[:2]), values=whole),
        "rows with gaps": call(
            "responsibilities", results(gapped, *names), values=gapped, options={"impute": True}
        ),
        "a seeded sample": call(
            "sample",
            {"values": drawn} | results(drawn, "log_prob"),
            options={"seed": SEED, "n": DRAWS},
        ),
    }
    return {"bound": 1e-9, "calls": calls}


def policy(name):
    """For a categorical head on layers of tanh."""
    architecture, weights = demo(name)
    given = [[0.0, 0.0, 0.01, 0.0], [0.1, -0.3, 0.02, 0.1], [-1.0, 0.5, -0.1, 0.6]]
    hidden = np.array(given)
    for layer in range(len(architecture["hidden"]) + 1):
        logits = hidden @ weights[f"actor.{layer}.kernel"] + weights[f"actor.{layer}.bias"]
        hidden = np.tanh(logits)
    log_probs = special.log_softmax(logits / architecture["head"]["alpha"], axis=1)
    scored = {"log_prob": log_probs[:, 1], "entropy": stats.entropy(np.exp(log_probs), axis=1)}
    best = {"actions": log_probs.argmax(axis=1), "log_prob": log_probs.max(axis=1)}
    picks = np.argmax(log_probs[0] + stats.gumbel_r.ppf(uniforms(architecture["actions"])), axis=1)
    calls = {
        "a score": call("score", scored, values=[1] * len(given), given=given),
        "a greedy sample": call("sample", best, given=given, options={"greedy": True}),
        "a seeded sample": call(
            "sample",
            {"actions": picks, "log_prob": log_probs[0, picks]},
            given=given[:1],
            options={"seed": SEED, "n": DRAWS},
        ),
    }
    return {"bound": 1e-4, "calls": calls}


def write(path=PACKAGE / "doctor/answers.json"):
    answers = {"cartpole": policy("cartpole"), "iris": iris(), "lm": lm()}
    answers["policy"] = policy("policy")
    path.write_text(json.dumps(answers, default=lambda numbers: numbers.tolist()) + "\n")


if __name__ == "__main__":
    write()
