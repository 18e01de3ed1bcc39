"""Grafana's JSON for three kinds of panel, and their places on its grid."""

from typing import Any

Json = dict[str, Any]

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
_GRID_COLUMNS = 24


def graph(title: str, unit: str, description: str, queries: dict[str, str]) -> Json:
    """`queries` maps each legend to its PromQL."""
    legend = {"displayMode": "list", "placement": "bottom", "showLegend": True, "calcs": []}
    return _panel("timeseries", title, description, queries, {"range": True}) | {
        "fieldConfig": {
            "defaults": {"unit": unit, "custom": {"showPoints": "never", "axisSoftMin": 0}},
            "overrides": [
                # What is expected of a model is dashed, beside what it does.
                {
                    "matcher": {"id": "byRegexp", "options": "/.* (expected|weight)$/"},
                    "properties": [
                        {"id": "custom.lineStyle", "value": {"fill": "dash", "dash": [10, 10]}}
                    ],
                }
            ],
        },
        "options": {"legend": legend, "tooltip": {"mode": "multi", "sort": "desc"}},
    }


def number(title: str, unit: str, description: str, queries: dict[str, str]) -> Json:
    return _panel("stat", title, description, queries, {"instant": True}) | {
        "fieldConfig": {"defaults": {"unit": unit}, "overrides": []},
        "options": {
            "reduceOptions": {"calcs": ["lastNotNull"]},
            "orientation": "auto",
            "colorMode": "none",
            "graphMode": "none",
            "justifyMode": "auto",
            "textMode": "value_and_name",
            "wideLayout": True,
            "showPercentChange": False,
            "percentChangeColorMode": "standard",
        },
    }


def table(title: str, value: str, description: str, query: str) -> Json:
    """A row for each series: its labels, and a column called `value`."""
    columns = {"excludeByName": {"Time": True}, "renameByName": {"Value": value}}
    form = {"instant": True, "format": "table"}
    return _panel("table", title, description, {"": query}, form) | {
        "options": {"frameIndex": 0, "showHeader": True},
        "transformations": [{"id": "organize", "options": columns}],
    }


def lay_out(rows: dict[str, list[list[Json]]]) -> list[Json]:
    """Each titled row has lines of panels, which share a line's width equally."""
    placed: list[Json] = []
    top = 0
    for title, lines in rows.items():
        heading = {"type": "row", "title": title, "collapsed": False, "panels": []}
        for line, height in [([heading], 1), *((line, 8) for line in lines)]:
            width = _GRID_COLUMNS // len(line)
            for place, panel in enumerate(line):
                position = {"x": place * width, "y": top, "w": width, "h": height}
                placed.append({"id": len(placed) + 1, "gridPos": position} | panel)
            top += height
    return placed


def _panel(kind: str, title: str, description: str, queries: dict[str, str], form: Json) -> Json:
    targets = [
        {"refId": chr(ord("A") + index), "expr": query, "legendFormat": legend} | form
        for index, (legend, query) in enumerate(queries.items())
    ]
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": DATASOURCE,
        "targets": targets,
    }
