"""Makes the demo models again, through the command line. Names given as arguments choose some."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris

from probserve_server.server.config import DEMO
from recipes import answers, king_james

WORK = Path("build/demo")


def lm() -> list[object]:
    train, held_out = king_james.write_corpus(WORK / "king-james")
    sizes = ["--words", 5000, "--embedding", 48, "--cell", 128, "--projection", 48]
    return ["fit", "lm", train, "--held-out", held_out, *sizes, "--samples", 256, "--epochs", 5]


def iris() -> list[object]:
    path = WORK / "fisher/iris.csv"
    path.parent.mkdir(exist_ok=True)
    header = "sepal_length,sepal_width,petal_length,petal_width"
    np.savetxt(path, load_iris().data, "%.1f", ",", header=header, comments="")
    return ["fit", "mixture", path, "--components", 3, "--types", "plain"]


def cartpole() -> list[object]:
    from recipes.cartpole import train

    train(prefix := WORK / "reinforce/cartpole")
    return ["import", "policy", prefix, "--activation", "tanh"]


def main() -> None:
    recipes = {recipe.__name__: recipe for recipe in (iris, cartpole, lm)}
    WORK.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or recipes:
        made = WORK / "models" / name
        command = [sys.executable, "-m", "probserve_server", *recipes[name](), "--to", made]
        shutil.rmtree(made / "1", ignore_errors=True)
        subprocess.run(list(map(str, command)), check=True)
        shutil.rmtree(DEMO / name, ignore_errors=True)
        made.rename(DEMO / name)
    answers.write()


main()
