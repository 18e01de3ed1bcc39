"""Mutual TLS, bearer tokens and the usage ledger."""

import dataclasses
import ssl
from contextlib import ExitStack

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from probserve import Client, Error, Tls
from probserve.v1 import inference_pb2
from probserve_server.errors import FileError
from probserve_server.transport.tokens import Tokens
from tests.support import http
from tests.support.bucket import LISTING, Bucket
from tests.support.markers import OBSERVATION, ask, publish_marker
from tests.support.server import Server, cli, wait_for

pytestmark = pytest.mark.slow

TOKENS = "# who may call\nada secret-of-ada\r\nbob  secret-of-bob\n"


def issue(authority, folder, name):
    leaf = authority.issue_cert("127.0.0.1")
    leaf.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
    leaf.private_key_pem.write_to_path(folder / f"{name}.key")
    authority.cert_pem.write_to_path(folder / f"{name}.ca")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    for name in ("server", "client", "stranger"):
        issue(trustme.CA(), folder, name)
    (folder / "tokens").write_text(TOKENS)
    flags = [
        "--model",
        f"m={publish_marker(folder / 'm', 7)}",
        "--tokens",
        "tokens",
        "--poll",
        0.02,
    ]
    flags += ["--tls-cert", "server.crt", "--tls-key", "server.key", "--tls-client-ca", "client.ca"]
    with Server(*flags, "--log-level", "debug", cwd=folder) as server:
        server.folder = folder
        server.tls = Tls(folder / "server.ca", folder / "client.crt", folder / "client.key")
        yield server
        assert "secret" not in server.stderr.read_text() + server.get("/metrics")[1]


def connect(server, token="secret-of-ada", **settings):
    return Client(
        server.address, **({"tls": server.tls, "token": token, "retry_for": 0} | settings)
    )


def refusal(call):
    with pytest.raises(Error) as caught:
        call()
    return caught.value.code


def works(client):
    try:
        return bool(client.stats())
    except Error:
        return False


def test_a_known_caller_is_answered_and_billed(guarded, multiplex):
    def ledger():
        totals = (guarded.samples(f"probserve_caller_{unit}_total") for unit in ("calls", "rows"))
        return [sum(s.value for s in found if s.labels == {"caller": "bob"}) for found in totals]

    calls, rows = ledger()
    with connect(guarded, "secret-of-bob\n", multiplex=multiplex) as client:
        assert ask(client, "m") == (1, 7)
        client.sample("m", OBSERVATION, n=5)
    assert ledger() == [calls + 2, rows + 6]


@pytest.mark.parametrize("token", [None, "secret-of-ad", "ada"])
def test_every_rpc_but_health_needs_a_token(guarded, token):
    series = len(guarded.samples())
    pems = (path.read_bytes() for path in (guarded.tls.ca, guarded.tls.key, guarded.tls.cert))
    service = inference_pb2.DESCRIPTOR.services_by_name["InferenceService"]
    paths = [f"/{service.full_name}/{method.name}" for method in service.methods]
    metadata = [("authorization", f"Bearer {token}")] if token else []
    with grpc.secure_channel(guarded.address, grpc.ssl_channel_credentials(*pems)) as channel:
        for path in (*paths, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"):
            with pytest.raises(grpc.RpcError) as caught:
                list(channel.stream_stream(path)(iter([b""]), metadata=metadata))
            assert caught.value.code() is grpc.StatusCode.UNAUTHENTICATED
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert (health.status, guarded.get("/readyz")[0]) == (health.SERVING, 200)
    assert len(guarded.samples()) == series


def test_a_client_needs_the_right_certificate(guarded):
    stranger = {
        part: guarded.folder / f"stranger.{suffix}"
        for part, suffix in (("cert", "crt"), ("key", "key"))
    }
    for tls in (False, Tls(guarded.tls.ca), dataclasses.replace(guarded.tls, **stranger)):
        with connect(guarded, tls=tls) as client:
            assert refusal(client.models) is grpc.StatusCode.UNAVAILABLE


def https_status(server, ca, client="client"):
    """None if the handshake fails."""
    tls = ssl.create_default_context(cafile=ca)
    tls.set_alpn_protocols(["h2", "http/1.1"])
    if client:
        tls.load_cert_chain(server.folder / f"{client}.crt", server.folder / f"{client}.key")
    body, token = {"given": OBSERVATION, "n": 9000}, {"Authorization": "Bearer secret-of-ada"}
    try:
        return http.request(server, "/v1/models/m/sample", body, token, tls=tls).status
    except OSError:
        return None


def test_http_needs_the_same_certificates(guarded):
    clients = ("client", "stranger", None)
    assert [https_status(guarded, guarded.tls.ca, name) for name in clients] == [200, None, None]
    with pytest.raises(ConnectionError):
        http.request(guarded, "/v2/health/live")


def test_the_command_line_takes_the_same_credentials(guarded):
    files = (
        "--tls-ca",
        guarded.tls.ca,
        "--tls-cert",
        guarded.tls.cert,
        "--tls-key",
        guarded.tls.key,
    )
    assert (
        "serving"
        in cli("models", "--server", guarded.address, "--token", "secret-of-ada", *files).output
    )


def test_a_revoked_token_fails_on_open_streams_and_a_bad_file_changes_nothing(guarded):
    def save(text):
        (guarded.folder / "next").write_text(text)
        (guarded.folder / "next").replace(guarded.folder / "tokens")

    with connect(guarded, "secret-of-eve") as eve:
        save(TOKENS + "eve secret-of-eve")
        wait_for(lambda: works(eve))
        save("secret-without-a-name")
        wait_for(lambda: "keeping the old tokens" in guarded.stderr.read_text())
        assert [ask(eve, "m") for _ in range(4)] == [(1, 7)] * 4
        save(TOKENS)
        wait_for(lambda: not works(eve))
        assert refusal(lambda: ask(eve, "m")) is grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_tokens_file_is_utf_8(tmp_path, encoding, ending):
    (tmp_path / "tokens").write_bytes(
        ending.join(["ada a", "# Zoë\u2028's", "bob b"]).encode(encoding)
    )
    tokens = Tokens(tmp_path / "tokens")
    assert [tokens.caller(f"Bearer {token}") for token in "ab"] == ["ada", "bob"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_a_tokens_file_in_another_encoding_is_refused(tmp_path, encoding):
    (tmp_path / "tokens").write_text("# Zoë\nada secret\n", encoding)
    with pytest.raises(FileError, match="tokens is not UTF-8"):
        Tokens(tmp_path / "tokens")


def test_revocation_waits_for_no_bucket_no_load_and_no_shutdown(tmp_path):
    """The bucket never answers in time, and --poll is longer than the test."""
    names = ["ada", "bob", "eve"]

    def save():
        (tmp_path / "next").write_text("".join(f"{name} {name}\n" for name in names))
        (tmp_path / "next").replace(tmp_path / "tokens")

    def revoke():
        with Client(server.address, token=names.pop()) as client:
            client.stats()
            save()
            wait_for(lambda: not works(client))
            assert refusal(client.stats) is grpc.StatusCode.UNAUTHENTICATED

    save()
    publish_marker(tmp_path / "models/m", 1)
    with Bucket(tmp_path / "models") as bucket:
        listing, download = bucket.hold(LISTING), bucket.hold("m/1/model.json")
        flags = ["--models", bucket.url, "--tokens", tmp_path / "tokens"]
        env = bucket.env | {"TMPDIR": str(tmp_path)}
        server = Server(*flags, "--poll", 600, "--drain-delay", 600, env=env)
        with ExitStack() as stack:
            stack.push(server)
            stack.callback(server.process.kill)
            server.wait_until_listening()
            revoke()
            listing.set()
            wait_for(lambda: bucket.requests["m/1/model.json"])
            revoke()
            assert server.get("/readyz")[0] == 503
            download.set()
            wait_for(lambda: server.get("/readyz")[0] == 200)
            server.process.terminate()
            wait_for(lambda: server.get("/readyz")[0] == 503)
            revoke()


def test_a_renewed_certificate_is_used_without_a_restart(guarded):
    old_authority = guarded.folder / "old.ca"
    old_authority.write_bytes(guarded.tls.ca.read_bytes())
    old = dataclasses.replace(guarded.tls, ca=old_authority)
    (guarded.folder / "server.key").write_bytes((guarded.folder / "stranger.key").read_bytes())
    with connect(guarded) as during_renewal:
        assert ask(during_renewal, "m") == (1, 7)
        issue(trustme.CA(), guarded.folder, "server")
        with connect(guarded) as renewed, connect(guarded, tls=old) as outdated:
            assert ask(renewed, "m") == ask(during_renewal, "m") == (1, 7)
            assert refusal(outdated.models) is grpc.StatusCode.UNAVAILABLE
    assert [https_status(guarded, ca) for ca in (guarded.tls.ca, old_authority)] == [200, None]
