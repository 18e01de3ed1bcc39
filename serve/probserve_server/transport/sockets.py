"""Listening sockets."""

import errno
import socket

from probserve_server.errors import SetupError

_ABSENT_FAMILY = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
_UNSENT_BYTES = 64 << 10


def address(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def listen(host: str, port: int, flag: str = "--port") -> list[socket.socket]:
    """A socket for each of the host's addresses, on one port. A wildcard is IPv4 and IPv6 both."""
    try:
        sockets = _bind(host.strip("[]"), port)
    except (OSError, UnicodeError):
        sockets = []
    if not sockets:
        raise SetupError(
            f"cannot listen on {host} port {port}; choose another with {flag} or --host"
        )
    for listener in sockets:  # Connections inherit these.
        # This notices a peer that has vanished.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        # On a slow link the kernel would queue so much that the answer to a ping came too late.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
    return sockets


def _bind(host: str, port: int) -> list[socket.socket]:
    if host in ("0.0.0.0", "::"):
        if socket.has_dualstack_ipv6():
            return [socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)]
        host = "0.0.0.0"
    sockets: list[socket.socket] = []
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for family, name in dict.fromkeys((entry[0], entry[4][0]) for entry in found):
        try:
            sockets.append(socket.create_server((name, port), family=family))
        except OSError as error:
            if error.errno not in _ABSENT_FAMILY:
                raise
        else:
            port = sockets[-1].getsockname()[1]
    return sockets
