"""Both ports answer on whichever address families the machine has."""

import shutil
import socket
import subprocess
import sys

import pytest

from probserve_server.errors import SetupError
from probserve_server.transport.ops import OpsServer
from probserve_server.transport.sockets import listen

# It prints the addresses at which both the ops port and a socket like the gRPC port's answer.
PROBE = """if True:
    import http.client, socket, sys
    from probserve_server.transport.ops import OpsServer
    from probserve_server.transport.sockets import listen

    ops, (grpc, *_) = OpsServer(sys.argv[1], 0), listen(sys.argv[1], 0)
    for address in ("127.0.0.1", "::1"):
        try:
            socket.create_connection((address, grpc.getsockname()[1]), 10).close()
            page = http.client.HTTPConnection(address, ops.port, timeout=10)
            page.request("GET", "/livez")
            print(address, page.getresponse().status)
        except OSError:
            pass
"""
V4, V6 = "127.0.0.1 200", "::1 200"


def in_namespace(script, *arguments):
    command = ["unshare", "--net", "--map-root-user", "sh", "-ec", script, "sh", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize(
    ("network", "host", "answers"),
    [
        ("ip address del 127.0.0.1/8 dev lo", "0.0.0.0", [V6]),
        ("echo 1 > /proc/sys/net/ipv6/conf/lo/disable_ipv6", "0.0.0.0", [V4]),
        ("echo 1 > /proc/sys/net/ipv6/conf/lo/disable_ipv6", "::", [V4]),
        ("echo 1 > /proc/sys/net/ipv6/bindv6only", "[::]", [V4, V6]),
        ("true", "0.0.0.0", [V4, V6]),
        ("true", "127.0.0.1", [V4]),
        ("true", "::1", [V6]),
    ],
)
def test_a_wildcard_is_every_family_that_the_network_has(network, host, answers):
    setup = f"ip link set lo up; {network}"
    if not shutil.which("unshare") or in_namespace(setup).returncode:
        pytest.skip("needs `unshare`, `ip` and the right to make a network namespace")
    ended = in_namespace(f'{setup}; "$@"', sys.executable, "-c", PROBE, host)
    assert (ended.stdout.splitlines(), ended.stderr) == (answers, "")


def test_a_busy_ops_port_names_its_flag():
    first = OpsServer("127.0.0.1", 0)
    with pytest.raises(SetupError, match=f"port {first.port}; choose another with --ops-port"):
        OpsServer("127.0.0.1", first.port)
    first.close()


def test_the_kernel_queues_little_ahead_of_the_answer_to_a_ping():
    """Left to itself, it takes megabytes for a peer that is not reading."""
    (listener,) = listen("127.0.0.1", 0)
    with listener, socket.socket() as peer:
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        peer.connect(listener.getsockname())
        with listener.accept()[0] as connection:
            connection.setblocking(False)
            assert connection.send(bytes(16 << 20)) < 256 << 10
