"""`probserve fit lm`: its step against TensorFlow's own parts, and its runs against each other."""

import re

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import stats

from probserve_server.compute.tensorflow import tf
from probserve_server.fit.lm.batches import Batches, log_uniform_sample
from probserve_server.fit.lm.corpus import read_corpus
from probserve_server.fit.lm.recipe import Recipe
from probserve_server.fit.lm.trainer import Trainer, initial_values
from probserve_server.fit.replicas import Replicas
from tests.support.cases import assert_near
from tests.support.server import cli, finish, start_cli, wait_for

pytestmark = pytest.mark.slow

SIZES = {"embedding": 8, "cell": 16, "projection": 6, "batch": 8, "unroll": 4, "samples": 12}
FLAGS = [part for name, size in SIZES.items() for part in (f"--{name}", size)]


def counting(sentences, seed):
    """Each word mostly follows from the one before, so there is something to learn."""
    random = np.random.default_rng(seed)
    starts, lengths = random.integers(30, size=sentences), random.integers(1, 9, sentences)
    runs = (range(start, start + length) for start, length in zip(starts, lengths, strict=True))
    return "".join(" ".join(f"w{word}" for word in run) + "\n" for run in runs)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    (folder / "train").write_text(counting(1000, 0))
    (folder / "test").write_text(counting(70, 1) + "w1 unseen <S> w2\n")
    return folder


@pytest.fixture(scope="module")
def command(folder):
    return ("fit", "lm", folder / "train", "--held-out", folder / "test", "--epochs", 2, *FLAGS)


@pytest.fixture(scope="module")
def others(command, folder):
    """Two runs that need processes of their own. They start early, to overlap the first."""
    processes = {
        "split": start_cli(*command, "--to", folder / "split", "--devices", "cpu:0,cpu:1"),
        "killed": start_cli(*command, "--to", folder / "killed", "--checkpoint-every", 0),
    }
    try:
        while (line := processes["killed"].stdout.readline()) and "Epoch 1" not in line:
            pass
        processes["killed"].kill()
        yield processes
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def report(command, staging):
    return staging.make_model("counting", *command).stdout


def assert_same_weights(one, other, bound):
    found, wanted = (load_file(model / "1/weights.safetensors") for model in (one, other))
    assert found.keys() == wanted.keys()
    for name in wanted:
        assert_near(found[name], wanted[name], bound)


def test_the_served_model_has_the_reported_perplexity(report, folder, staging):
    ema, raw = map(float, re.findall(r"perplexity (\S+) \(EMA\), (\S+) \(raw\)", report)[-1])
    scored = cli("score", "counting", folder / "test", "--server", staging.server.address)
    assert_near(float(scored.stderr.split()[1]), ema, 1e-4)
    share, known = re.findall(r"(\S+) of words unknown, and over the known ones (\S+)", report)[-1]
    served = re.search(r"(\S+) of words unknown, and perplexity (\S+)", scored.stderr)
    assert share == served[1] != "0.0%"
    assert_near(float(served[2]), float(known), 1e-4)
    # Word frequencies alone give about 27.
    assert max(ema, raw) < 10
    assert ema != raw
    assert len(staging.client.model("counting").versions[0].provenance.averaged) == 3


def test_a_killed_run_resumes_to_the_same_weights(others, report, command, folder, staging):
    wait_for(lambda: others["killed"].poll() is not None)
    refusal = cli(*command, "--to", folder / "killed", "--rate", 0.1, ok=False)
    assert "another corpus or other settings" in refusal.stderr
    resumed = cli(*command, "--to", folder / "killed")
    assert int(re.search(r"Resuming from step (\d+)", resumed.stderr)[1]) > 100
    assert_same_weights(folder / "killed", staging.repository / "counting", 1e-4)
    assert [path.name for path in (folder / "killed").iterdir()] == ["1"]


def test_two_devices_give_the_result_of_one(others, report, folder, staging):
    finish(others["split"])
    assert_same_weights(folder / "split", staging.repository / "counting", 1e-4)


def library_step(values, batch, recipe):
    """One step as the recipe words it, around TensorFlow's own sampled softmax."""
    names = [name for name in values if f"adagrad.{name}" in values]
    w = {name: tf.Variable(values[name]) for name in names}
    cell, output = np.split(values["state"], [recipe.cell], axis=1)
    targets, negatives = (
        batch.output_words[places].astype(np.int64) for places in (batch.targets, batch.negatives)
    )
    expected = np.exp(batch.log_expected)
    with tf.GradientTape() as tape:
        losses = []
        for step, words in enumerate(batch.input_words[batch.inputs]):
            seen = tf.concat([tf.gather(w["embedding"], words), output], 1)
            i, j, f, o = tf.split(seen @ w["lstm.0.kernel"] + w["lstm.0.bias"], 4, 1)
            cell = tf.sigmoid(f + 1) * cell + tf.sigmoid(i) * tf.tanh(j)
            output = (tf.sigmoid(o) * tf.tanh(cell)) @ w["lstm.0.projection"]
            sampled = (negatives, expected[batch.targets[step], None], expected[batch.negatives])
            layer = (w["softmax.weights"], w["softmax.bias"], targets[step, :, None], output)
            losses += [tf.nn.sampled_softmax_loss(*layer, len(negatives), 99, 1, sampled)]
        loss = tf.reduce_mean(losses) * recipe.unroll
    grads = {n: np.asarray(tf.convert_to_tensor(g)) for n, g in tape.gradient(loss, w).items()}
    norm = np.sqrt(sum((g**2).sum() for name, g in grads.items() if "lstm" in name))
    assert norm > 10
    after = {"state": np.hstack([cell, output]), "step": values["step"] + 1}
    for name, grad in grads.items():
        grad = grad * (10 / norm if "lstm" in name else recipe.batch if name == "embedding" else 1)
        after[f"adagrad.{name}"] = squares = values[f"adagrad.{name}"] + grad**2
        after[name] = values[name] - 0.2 * grad / np.sqrt(squares)
        if "lstm" in name:
            after[f"ema.{name}"] = 0.999 * values[f"ema.{name}"] + 0.001 * after[name]
    return after


def test_a_step_follows_the_recipe(folder):
    recipe = Recipe(**SIZES, keep_prob=1)
    corpus = read_corpus(folder / "train", None, recipe)
    spec, random = recipe.architecture(len(corpus.vocabulary.words)), np.random.default_rng(0)
    values = initial_values(spec, recipe) | {"step": np.array([50_000])}
    assert (values["adagrad.embedding"] == 1).all()
    # Large weights and a carried state, so that clipping has something to do.
    for name in sorted(values.keys() - {"step"}):
        if "adagrad" not in name:
            values[name] = random.standard_normal(values[name].shape, np.float32)
    batch = Batches(corpus, recipe)[3]
    wanted = library_step(values, batch, recipe)
    trainer = Trainer(spec, recipe, values, Replicas())
    trainer.step(batch)
    assert trainer.values().keys() == wanted.keys()
    for name, array in trainer.values().items():
        assert_near(array, wanted[name], 1e-4)


def test_an_epoch_reads_every_token_and_each_stream_goes_on(folder):
    recipe = Recipe(**SIZES)
    corpus = read_corpus(folder / "train", None, recipe)
    batches = Batches(corpus, recipe)
    steps = [batches[step] for step in range(batches.per_epoch)]
    inputs = np.vstack([batch.input_words[batch.inputs] for batch in steps])
    targets = np.vstack([batch.output_words[batch.targets] for batch in steps])
    assert (inputs[1:] == targets[:-1]).all()
    read = targets.T.ravel()[: len(corpus.train.ids)]
    assert sorted(read) == sorted(corpus.train.ids)
    assert (len(corpus.held_out.ends), len(corpus.train.ends)) == (50, 950)
    assert (np.diff(np.bincount(read)) <= 0).all()


def test_negatives_are_log_uniform():
    random = np.random.default_rng(0)
    draws = [log_uniform_sample(random, 5, 20) for _ in range(2000)]
    assert all(len(set(ids)) == 5 <= tries for ids, tries in draws)
    chances = np.diff(np.log(np.arange(1, 22))) / np.log(21)
    assert stats.chisquare(np.bincount([ids[0] for ids, _ in draws]), 2000 * chances).pvalue > 1e-3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n \n", "has no text"),
        ("a b a b\n", "expected one sentence a line"),
        ("".join(f"w{index}\n" for index in range(30)), "no word of standard input comes 2 times"),
    ],
)
def test_a_corpus_that_will_not_do(tmp_path, content, cause):
    assert cause in cli("fit", "lm", "-", "--to", tmp_path / "m", stdin=content, ok=False).stderr


@pytest.mark.parametrize(
    "text",
    [
        "a <unk> b\nb a\n",
        "<s> a <unk> b </s>\n<s> b a </s>\n",
        "<S> a [UNK] b </S> <S> b a </S>\n",
        "a <UNK> b <eos> b a <eos>\n<eos>\n",
    ],
)
def test_a_corpus_may_have_its_own_marks(tmp_path, text):
    (path := tmp_path / "corpus").write_text(text * 2)
    corpus = read_corpus(path, path, Recipe())
    assert sorted(corpus.vocabulary.words) == ["<S>", "<UNK>", "a", "b"]
    assert (
        corpus.vocabulary.names(corpus.train.ids) == ["a", "<UNK>", "b", "<S>", "b", "a", "<S>"] * 2
    )
    assert corpus.train.lengths.tolist() == [4, 3] * 2
