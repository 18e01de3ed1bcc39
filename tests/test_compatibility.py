"""Bundles of released formats, frozen in `tests/released`, must open in every later release.

Never write them again. Their answers are checked against the programs that trained them.
"""

import numpy as np
import pytest

from probserve import Client
from tests import test_reference, test_tables
from tests.support import agent_records, cases
from tests.support.server import Server
from tests.support.synthetic_tables import RIDES

pytestmark = pytest.mark.slow

FORMAT_1, FORMAT_2 = (cases.ROOT / f"tests/released/format-{number}" for number in (1, 2))
TRANSFORMERS = ["gpt2", "qwen3"]
AGENTS = ["tqc", "recurrent-ppo", "ppo-dict-obs"]


@pytest.fixture(scope="module")
def released():
    named = [f"--model={name}={FORMAT_2 / name}" for name in [*TRANSFORMERS, *AGENTS, "rides"]]
    with Server("--models", FORMAT_1, *named) as server, Client(server.address) as client:
        yield client


def test_a_format_1_language_model(released):
    case = cases.expected(cases.LM["tiny-no-ema"])
    test_reference.test_lm_sentences(released, ("tiny-no-ema", case, "raw"))


@pytest.mark.parametrize("name", ["product", "sparse-prior-wine", "diagonal-prior", "isotropic"])
def test_a_format_1_mixture(released, name):
    test_reference.test_mixture(released, name)


@pytest.mark.parametrize(
    "name", ["tf1-categorical-alpha05", "tf1-gaussian", "tf1-gaussian-std-head"]
)
def test_a_format_1_policy(released, name):
    test_reference.test_policy(released, name)


def test_a_format_1_policy_with_state_dependent_variance(released):
    cases.assert_policy_matches(released, "sde-expln", cases.expected(cases.AGENTS["sde-expln"]))


@pytest.mark.parametrize("name", ["pipeline", "bayesian"])
def test_a_format_1_mixture_that_is_not_normalised(released, name):
    query = cases.expected(cases.SKLEARN[name])["query"]
    found = released.score(f"sk-{name}", np.hstack(query["blocks"])).log_prob
    cases.assert_near(found, query["log_density"], 1e-9)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_format_2_transformer(released, name):
    test_reference.test_transformer(released, name)


@pytest.mark.parametrize("name", AGENTS)
def test_a_format_2_policy(released, name):
    agent_records.assert_agent_matches(released, name, cases.expected(cases.ALGORITHMS[name]))


def test_a_format_2_mixture_with_a_column_of_every_type(released):
    rows = RIDES.rows(50, gaps=0.2)
    cases.assert_near(released.score("rides", rows).log_prob, RIDES.log_prob(rows), 1e-9)


def test_a_format_1_table(released):
    test_tables.assert_holds_the_pages(released, FORMAT_1 / "pages/1")
