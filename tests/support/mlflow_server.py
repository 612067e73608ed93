"""A real MLflow server that can be stopped and frozen, and a relay to it that can lose answers."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.commands import started, wait_until
from support.tracking import empty_store
from tal_study.tracking.ui import answers, server_environment


class MlflowServer:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.folder, self.uri, self.running = folder, f"http://127.0.0.1:{self.port}", ExitStack()
        self.store = empty_store(folder / "server.db")

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", self.store]
        command += ["--host", "127.0.0.1", "--port", self.port, "--workers", 1]
        options = {"env": server_environment(str(self.folder)), "cwd": self.folder, "stdout": subprocess.DEVNULL}
        self.process = self.running.enter_context(started(command, **options))
        wait_until(lambda: answers(self.port))

    def stop(self):
        self.running.close()
        wait_until(lambda: not answers(self.port))

    def request(self, method, path, body, headers):
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, headers)
            answer = connection.getresponse()
            return answer.status, answer.read()

    @contextmanager
    def frozen(self):
        """It accepts connections and answers none. Afterwards it carries out the requests that have piled up."""
        os.killpg(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(self.process.pid, signal.SIGCONT)


class _Forward(BaseHTTPRequestHandler):
    def forward(self):
        relay, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content = relay.target.request(self.command, self.path, body, dict(self.headers))
        if relay.loses(self.path, body):
            self.rfile.read()  # until the client gives up
            return
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = forward


@contextmanager
def relay_to(server, loses):
    """Its URI. The server carries every request out, but where `loses(path, body)`, the client never hears so."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forward) as relay:
        relay.target, relay.loses = server, loses
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{relay.server_port}"
        finally:
            relay.shutdown()
