"""The `config.yml` in which RL Baselines3 Zoo records a run's settings."""

import re
from pathlib import Path

_NAME = "config.yml"
# The zoo dumps a list of pairs under this tag, which a safe YAML reader would refuse.
_TAG = "!!python/object/apply:collections.OrderedDict"
_NORMALIZE = re.compile(r"- normalize\s+- (.*?)\s*(?=^ {0,2}- |\Z)", re.MULTILINE | re.DOTALL)
_OBSERVATIONS_OFF = re.compile(r"(?i)^(false|null|\{\})$|norm_obs\W+false")
_CHECKPOINT = re.compile(r"best_model|rl_model_\d+_steps")
_METRICS = "train_eval_metrics"


def normalises_observations(agent: Path) -> bool | None:
    """What the configuration of the agent's run says. None if there is no such file."""
    for path in filter(Path.is_file, _places(agent)):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if _TAG in text:
            setting = _NORMALIZE.search(text)
            return setting is not None and not _OBSERVATIONS_OFF.search(setting[1])
    return None


def _places(agent: Path) -> list[Path]:
    """A run keeps it in a folder named after the environment, and a model hub beside the agent."""
    folder = agent.parent
    places = [folder / agent.stem / _NAME]
    if _CHECKPOINT.fullmatch(agent.stem) and len(runs := list(folder.glob(f"*/{_NAME}"))) == 1:
        places += runs
    if {path.stem for path in folder.glob("*.zip")} <= {agent.stem, _METRICS}:
        places.append(folder / _NAME)
    return places
