"""Two servers last the whole run, since starting one is what takes the time.

`server` holds the demo, the synthetic models and a few reference cases. `staging` starts empty, for
tests that make their own models, so that another worker can run them meanwhile.
"""

import gc
import json
import os
import shutil
import tempfile

import pytest

from probserve_server.server.config import DEMO
from tests.support import cases, synthetic, synthetic_policies, synthetic_tables
from tests.support.server import XLA_CACHE_FLAGS, cli
from tests.support.serving import deploy


def _import_reference_cases(models, lms, mixtures):
    """Every policy is imported, since one loads in a tenth of the time."""
    for name in lms:
        folder = cases.LM[name]
        cli("import", "lm", folder, "--to", models / name)
        if "ema" in cases.expected(folder)["weights"]:
            cli("import", "lm", folder, "--to", models / f"{name}-raw", "--weights", "raw")
    for name in mixtures:
        cli("import", "mixture", cases.MIXTURE[name] / "result.json", "--to", models / name)
    for name, folder in cases.POLICY.items():
        cli(
            "import",
            "policy",
            folder,
            "--to",
            models / name,
            *cases.policy_flags(cases.expected(folder)),
        )


def _import_synthetic_models(models, sources):
    cli("import", "lm", synthetic.SMALL_LM.write(sources / "small"), "--to", models / "small-lm")
    cli("import", "lm", synthetic.WIDE_LM.write(sources / "wide"), "--to", models / "wide-lm")
    for name, mixture in synthetic.MIXTURES.items():
        cli("import", "mixture", mixture.write(sources / "m.json"), "--to", models / f"mix-{name}")
    synthetic_tables.RIDES.write(models / "typed")
    pets = synthetic.PETS.write(sources / "m.json")
    names = ("--columns", "weight,species", "--labels", "species=cat,dog,dodo")
    cli("import", "mixture", pets, "--to", models / "pets", *names)
    cli(
        "import",
        "mixture",
        pets,
        "--to",
        models / "classes",
        "--columns",
        "weight,class",
        "--labels",
        "class=1,2,3",
    )
    (sources / "stats.json").write_text(json.dumps(synthetic.ARM_STATISTICS))
    cli(
        *("import", "policy", synthetic.write_checkpoint(sources / "arm/model", synthetic.ARM)),
        *("--to", models / "arm", "--activation", "elu", "--log-std", "pi/logstd"),
        *("--normalize", sources / "stats.json", "--action-low", "-1,-0.5", "--action-high", "1"),
    )
    for name, agent in synthetic_policies.AGENTS.items():
        agent.write(models / name)


def pytest_configure(config):
    """Compiling is half of a model's load, so the run's processes share what XLA has compiled."""
    if XLA_CACHE_FLAGS not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ[XLA_CACHE_FLAGS] = f"--tf_xla_persistent_cache_directory={folder.name}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With several workers, each lasting server is one worker's, and a module is never split."""
    groups = {
        item.path: name
        for name in ("edge_servers", "staging", "deployment")
        for item in items
        if name in item.fixturenames
    }
    for item in items:
        item.add_marker(pytest.mark.xdist_group(groups.get(item.path, item.path.stem)))


def pytest_collection_finish():
    """Each `load` collects garbage twice, which would walk every library that the tests import."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    shutil.copytree(DEMO, models, dirs_exist_ok=True)
    _import_reference_cases(models, ["two-layer-v1", "tiny-no-ema"], ["categorical-2x2"])
    for name in ("gpt2", "llama", "mistral"):
        cli("import", "lm", cases.TRANSFORMERS[name], "--to", models / name)
    _import_synthetic_models(models, tmp_path_factory.mktemp("sources"))
    return models


@pytest.fixture(scope="session")
def reference_models(tmp_path_factory):
    models = tmp_path_factory.mktemp("reference")
    _import_reference_cases(models, cases.LM, cases.MIXTURE)
    for name, folder in cases.TRANSFORMERS.items():
        cli("import", "lm", folder, "--to", models / name)
    return models


@pytest.fixture(scope="session")
def deployment(repository):
    # The Transformers' caches hold about 600 tokens, so they are evicting most of the time.
    with deploy(repository, "--max-kv-cache-bytes", 1 << 20) as running:
        yield running


@pytest.fixture(scope="session")
def server(deployment):
    return deployment.server


@pytest.fixture(scope="session")
def client(deployment):
    return deployment.client


@pytest.fixture(scope="session")
def make_model(deployment):
    return deployment.make_model


@pytest.fixture(scope="session")
def staging(tmp_path_factory):
    with deploy(tmp_path_factory.mktemp("staging")) as running:
        yield running


@pytest.fixture(params=[True, False], ids=["multiplex", "unary"])
def multiplex(request):
    return request.param
