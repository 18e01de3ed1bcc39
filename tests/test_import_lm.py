"""`probserve import lm`."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support import cases
from tests.support.server import cli
from tests.support.synthetic import SMALL_LM

TINY, V1 = cases.LM["tiny-no-ema"], cases.LM["two-layer-v1"]
SHADOW = "model/lstm_1/LSTMCell/B/ExponentialMovingAverage"


def checksums(bundle):
    return json.loads((bundle / "model.json").read_text())["files"]


def copy(folder, to):
    return shutil.copytree(folder, to, copy_function=shutil.copyfile)


def refusal(source, tmp_path, *flags):
    output = cli("import", "lm", source, "--to", tmp_path / "refused", *flags, ok=False).output
    assert not (tmp_path / "refused").exists()
    return output


@pytest.mark.parametrize(
    ("case", "inside"),
    [
        *((TINY, name) for name in ("", "checkpoint", "model.ckpt-1000", "model.ckpt-1000.index")),
        (TINY, "model.ckpt-1000.data-00000-of-00001"),
        (V1, ""),
        (V1, "model.ckpt-1800"),
    ],
)
def test_every_way_to_name_a_checkpoint(repository, tmp_path, case, inside):
    folder = copy(case, tmp_path / "run [1] *é")
    cli("import", "lm", folder / inside, "--to", tmp_path / "lm")
    assert checksums(tmp_path / "lm/1") == checksums(repository / case.name / "1")


@pytest.mark.parametrize(
    ("state", "step"),
    [
        (None, 1000),
        ("/elsewhere/model.ckpt-900", 900),
        ("C:\\\\runs\\\\model.ckpt-900", 900),
        ("model.ckpt-5", 1000),
    ],
)
def test_which_checkpoint_a_folder_means(tmp_path, state, step):
    folder = copy(TINY, tmp_path / "run")
    (folder / "checkpoint").unlink()
    if state:
        (folder / "checkpoint").write_text(f'model_checkpoint_path: "{state}"\r\n')
    assert (
        f"raw, from run/model.ckpt-{step}"
        in cli("import", "lm", folder, "--to", tmp_path / "lm").output
    )


def test_the_other_spelling_of_the_averages(repository, tmp_path):
    folder = SMALL_LM.write(tmp_path, SMALL_LM.variables("model/{}/ExponentialMovingAverage"))
    assert "EMA for 9 LSTM variables" in cli("import", "lm", folder, "--to", tmp_path / "lm").output
    assert checksums(tmp_path / "lm/1") == checksums(repository / "small-lm/1")


def test_a_layer_without_averages_keeps_its_raw_weights(tmp_path):
    variables = {
        k: v for k, v in SMALL_LM.variables().items() if not ("lstm_1" in k and "Exp" in k)
    }
    assert (
        "EMA for 6"
        in cli("import", "lm", SMALL_LM.write(tmp_path, variables), "--to", tmp_path / "lm").output
    )
    stored = load_file(tmp_path / "lm/1/weights.safetensors")
    assert not stored["lstm.1.kernel"].any()
    np.testing.assert_array_equal(stored["lstm.2.kernel"], SMALL_LM.layers[2][0])


def test_ema_is_refused_without_averages(tmp_path):
    assert "holds no EMA weights" in refusal(TINY, tmp_path, "--weights", "ema")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({SHADOW: None}, "only part of layer 1: none for model/lstm_1/LSTMCell/B"),
        ({"model/emb_4": None}, "lacks the variable model/emb_4"),
        ({"model/emb_10": None}, "a shard may be missing"),
        ({"model/softmax_b": None}, "is not a language model"),
        ({"model/lstm_0/LSTMCell/W_P_0": None}, "lacks the variable model/lstm_0/LSTMCell/W_P_0"),
        ({"model/lstm_0/LSTMCell/B": np.zeros(3, "f4")}, "has shape [3]; expected [40]"),
        ({"model/lstm_0/LSTMCell/W_F_diag": np.zeros(10, "f4")}, "peepholes"),
        ({SHADOW: np.full(28, np.nan, "f4")}, "holds NaN"),
    ],
)
def test_a_checkpoint_that_does_not_fit(tmp_path, change, cause):
    variables = {k: v for k, v in (SMALL_LM.variables() | change).items() if v is not None}
    assert cause in refusal(
        SMALL_LM.write(tmp_path / "run", variables), tmp_path, "--weights", "ema"
    )


@pytest.mark.parametrize(
    ("case", "name"),
    [
        (TINY, "model.ckpt-1000.index"),
        (TINY, "model.ckpt-1000.data-00000-of-00001"),
        (V1, "model.ckpt-1800"),
    ],
)
@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 3], lambda b: b[:40] + bytes(400) + b[440:], lambda b: b""]
)
def test_a_damaged_checkpoint(tmp_path, case, name, damage):
    file = copy(case, tmp_path / "run") / name
    file.write_bytes(damage(file.read_bytes()))
    output = refusal(file, tmp_path)
    assert "damaged" in output or "cut short" in output


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\t").encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("cp1252"),
        lambda text: "\n".join(text.split()[::2]).encode(),
        lambda text: f"{text}\n\n".encode(),
    ],
)
def test_a_vocabulary_as_people_save_it(repository, tmp_path, save):
    (tmp_path / "words").write_bytes(save((TINY / "vocab.txt").read_text(encoding="utf-8")))
    cli("import", "lm", TINY, "--to", tmp_path / "lm", "--vocab", tmp_path / "words")
    assert checksums(tmp_path / "lm/1") == checksums(repository / "tiny-no-ema/1")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda lines: lines[:-1], "has 300 words, but the model has 301"),
        (lambda lines: [*lines, "more 1"], "has 302 words"),
        (lambda lines: [*lines[:-1], "the 1"], "'the' twice, as words 3 and 301"),
        (lambda lines: ["unk 1", *lines[1:]], "has no <UNK>"),
        (lambda lines: ["word count", *lines], "line 1 is 'word count'"),
    ],
)
def test_a_wrong_vocabulary(tmp_path, edit, cause):
    lines = (TINY / "vocab.txt").read_text(encoding="utf-8").splitlines()
    (tmp_path / "words").write_text("\n".join(edit(lines)), encoding="utf-8")
    assert cause in refusal(TINY, tmp_path, "--vocab", tmp_path / "words")
