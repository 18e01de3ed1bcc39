"""Callers of the HTTP port, on the standard library's client."""

import http.client
import json
import socket
from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace

import grpc
import jsonschema
import numpy as np

from probserve import Error, Token

_RAGGED = ("token_ids", "token_log_probs", "unknown", "top_token_ids", "top_log_probs")


def strict_json(text):
    """Python's reader takes NaN and Infinity, which JavaScript's does not."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def of(cls, response):
        return cls(response.status, response.headers, response.read())

    @property
    def json(self):
        return strict_json(self.body)

    @property
    def error(self):
        return self.json["error"]

    @property
    def events(self):
        """Each server-sent event's name and data."""
        *blocks, rest = self.body.decode().split("\n\n")
        assert rest == ""
        fields = [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]
        return [(event.get("event", "message"), strict_json(event["data"])) for event in fields]


def connect(server, tls=None):
    if tls:
        return http.client.HTTPSConnection("127.0.0.1", server.http_port, timeout=60, context=tls)
    return http.client.HTTPConnection("127.0.0.1", server.http_port, timeout=60)


def request(server, path, body=None, headers=None, method=None, tls=None):
    """A POST if there is a body, which is sent as JSON if it is a dict or a list."""
    if isinstance(body, dict | list):
        body = json.dumps(body, default=np.ndarray.tolist).encode()
    with closing(connect(server, tls)) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        return Reply.of(connection.getresponse())


def schema_check(server):
    """Checks a value against one of the OpenAPI document's schemas."""
    document = request(server, "/openapi.json").json
    return lambda name, value: jsonschema.Draft202012Validator(
        document | {"$ref": f"#/components/schemas/{name}"}
    ).validate(value)


def head(path, size, **headers):
    """The start of a POST, to send by hand."""
    lines = [
        f"POST {path} HTTP/1.1",
        "Host: here",
        *[f"Content-Length: {size}"] * (size is not None),
    ]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode()


def open_socket(server, data=b"", receive_bytes=None):
    peer = socket.socket()
    peer.settimeout(60)
    if receive_bytes:
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_bytes)
    peer.connect(("127.0.0.1", server.http_port))
    peer.sendall(data)
    return peer


def start_call(server, path, body, receive_bytes=None, **headers):
    data = json.dumps(body).encode()
    return open_socket(server, head(path, len(data), **headers) + data, receive_bytes)


def read_reply(peer):
    with closing(http.client.HTTPResponse(peer)) as response:
        response.begin()
        return Reply.of(response)


class HttpClient:
    """The plain JSON routes, with the methods and results of `probserve.Client`."""

    def __init__(self, server):
        self._server = server

    def score(self, model, values, given=None, **options):
        return _result(self._post(model, "score", values=values, given=given, **options).json)

    def sample(self, model, given=None, **options):
        return _result(self._post(model, "sample", given=given, **options).json)

    def responsibilities(self, model, values, **options):
        return _result(self._post(model, "responsibilities", values=values, **options).json)

    def stream_sample(self, model, given=None, **options):
        for _, data in self._post(model, "sample", given=given, stream=True, **options).events:
            for token in data["tokens"]:
                found = {n: tuple(v) if isinstance(v, list) else v for n, v in token.items()}
                yield Token(**found, version=data["version"], seed=data["seed"])

    def _post(self, model, method, timeout=60, **body):
        headers = {"Request-Timeout": str(timeout)}
        reply = request(self._server, f"/v1/models/{model}/{method}", plain(body), headers)
        if reply.status != 200:
            error = reply.error
            code = grpc.StatusCode[error["status"]]
            raise Error(code, error["message"], error["reason"], error["details"])
        return reply


def plain(value):
    """Arrays as lists, and NaN as None."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "iub" else plain(value.tolist())
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if value != value else value


class _Result(SimpleNamespace):
    __slots__ = ("columns",)  # As in the client, it is not among the `vars`.
    entropy = state_value = q_values = state = None


def _result(document):
    columns = tuple(document.pop("columns", ())) or None
    found = {name: _array(name, value) for name, value in document.items()}
    for name in found.keys() & {"top_token_ids", "top_log_probs"}:  # No tokens, so no width.
        k = max(row.shape[-1] for row in found[name])
        found[name] = [row.reshape(len(row), k) for row in found[name]]
    result = _Result(**{"finished": None} | found)
    result.columns = columns
    return result


def _array(name, value):
    if not isinstance(value, list) or (name == "values" and isinstance(value[0], str)):
        return value
    if name in ("tokens", "top_tokens"):
        return value
    if name in _RAGGED:
        return [_array("", row) for row in value]
    array = np.array(value)
    return np.array(value, float) if array.dtype.kind in "OU" else array
