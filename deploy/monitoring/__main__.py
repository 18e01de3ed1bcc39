"""`python -m deploy.monitoring` writes the files that kustomize and Grafana read."""

import json
import textwrap
from pathlib import Path

from deploy.monitoring.dashboard import DASHBOARD

_HERE = Path(__file__).parent
_COMPONENT = _HERE.parent.parent / "k8s/components/monitoring"
_RULES = """\
# Written by `python -m deploy.monitoring`, from deploy/monitoring/alerts.yaml.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: probserve
spec:
"""


def generated() -> dict[Path, str]:
    alerts = (_HERE / "alerts.yaml").read_text()
    return {
        _COMPONENT / "rules.yaml": _RULES + textwrap.indent(alerts, "  "),
        _COMPONENT / "dashboard.json": json.dumps(DASHBOARD, indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
