"""TLS, with certificates that are read again for each new connection."""

import logging
import ssl
from pathlib import Path
from typing import Any

import grpc

from probserve_server.errors import FileError

_log = logging.getLogger(__name__)


def server_credentials(cert: Path, key: Path, client_ca: Path | None) -> grpc.ServerCredentials:
    """With `client_ca`, every client must show a certificate that it signed."""
    files = _Files(cert, key, client_ca)
    refresh: Any = files.refresh  # gRPC's type stubs do not know that it may return None.
    return grpc.dynamic_ssl_server_credentials(
        files.configuration(), refresh, require_client_authentication=client_ca is not None
    )


class _Files:
    """After it is made, it belongs to gRPC's handshakes, which take turns."""

    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._paths = cert, key, client_ca
        self._seen: list[bytes] = []
        self._problem = ""

    def configuration(self) -> grpc.ServerCertificateConfiguration:
        """Raises FileError unless the files are whole and belong together."""
        cert, key, client_ca = self._paths
        try:
            contents = self._read()
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(cert, key, password="")
            if client_ca:
                context.load_verify_locations(client_ca)
            if contents != self._read():
                raise FileError("the TLS files changed while they were read")
        except OSError as error:
            names = ", ".join(str(path) for path in self._paths if path)
            raise FileError(
                f"{names}: expected PEM certificates and a matching, unencrypted key ({error})"
            ) from None
        self._seen, self._problem = contents, ""
        return grpc.ssl_server_certificate_configuration(
            [(contents[1], contents[0])], *contents[2:]
        )

    def refresh(self) -> grpc.ServerCertificateConfiguration | None:
        """None keeps the present certificates, as it must while a renewal is half written."""
        try:
            return None if self._read() == self._seen else self.configuration()
        except (FileError, OSError) as error:
            if str(error) != self._problem:
                _log.error("keeping the old certificate: %s", error)
            self._problem = str(error)
            return None

    def _read(self) -> list[bytes]:
        return [path.read_bytes() for path in self._paths if path]
