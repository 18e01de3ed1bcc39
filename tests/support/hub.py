"""A Hugging Face hub on loopback, with one model: `owner/tiny`."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

COMMIT = "c0" * 20


class Hub:
    def __init__(self, folder):
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.revisions = {"main", COMMIT}
        self.failure = None
        """A status and an error code, with which to answer everything."""
        self.cut = None
        """A file of which only half is sent."""
        self.is_mirror = False
        """Whether errors lack their codes."""
        self.downloaded, self.agents = [], set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        hub.agents.add(self.headers["User-Agent"])
        match [unquote(part) for part in self.path.split("/")[1:]]:
            case _ if hub.failure:
                self._fail(*hub.failure)
            case ["api", "models", "owner", "tiny", *_]:
                listing = {"id": "owner/tiny", "siblings": [{"rfilename": n} for n in hub.files]}
                self._send(json.dumps(listing).encode())
            case ["owner", "tiny", "resolve", revision, _] if revision not in hub.revisions:
                self._fail(404, "RevisionNotFound")
            case ["owner", "tiny", "resolve", _, name] if name in hub.files:
                hub.downloaded += [name] if self.command == "GET" else []
                self._send(hub.files[name], name == hub.cut)
            case ["owner", "tiny", *_]:
                self._fail(404, "EntryNotFound")
            case _:
                self._fail(401, "RepoNotFound")

    do_HEAD = do_GET

    def _send(self, content, is_cut=False):
        etag = hashlib.sha256(content).hexdigest()
        self._start(200, {"X-Repo-Commit": COMMIT, "ETag": etag, "Content-Length": len(content)})
        if self.command == "GET":
            self.wfile.write(content[: len(content) // 2] if is_cut else content)

    def _fail(self, status, code):
        causes = {"X-Error-Code": code, "X-Repo-Commit": COMMIT}
        self._start(status, {"Content-Length": 0} | ({} if self.server.hub.is_mirror else causes))

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
