"""Real Ray nodes on loopback."""

import os
import shlex
import socket
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from support.commands import started, with_private_tmpfs

OFFLINE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "only-for-this-test",
    "RAY_raylet_start_wait_time_s": "120",  # for a busy machine
}
_START = [sys.executable, "-um", "tal_study.ray_start", "--block", "--object-store-memory=90000000"]
_ANY_PORTS = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]


@contextmanager
def _node(command, **environment):
    with started(command, env=os.environ | OFFLINE | environment, cwd="/") as node:
        printed = []
        assert any(printed.append(line) or "Ray runtime started" in line for line in node.stdout), printed
        yield node


@contextmanager
def head(cpus=0):
    """Yields its address and its process."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [*_START, *_ANY_PORTS, "--head", f"--port={port}", f"--num-cpus={cpus}", "--num-gpus=0"]
    with (
        TemporaryDirectory(prefix="tal", dir="/tmp", ignore_cleanup_errors=True) as temp_dir,
        _node(command, RAY_TMPDIR=temp_dir) as process,
    ):
        yield f"127.0.0.1:{port}", process


def worker(address, cpus, gpus=0, hiding=None):
    """With `hiding`, the node sees an empty folder there, and keeps its own cache in it."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("ray_node.py")), address, str(cpus), str(gpus)]
    if hiding is None:
        return _node(command)
    return _node(with_private_tmpfs(hiding, "3g", f"exec {shlex.join(command)}"), TAL_STUDY_CACHE=f"{hiding}/cache")
