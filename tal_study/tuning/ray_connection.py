"""Start a private Ray on loopback, or join a running cluster. docs/clusters.md gives the reason for each switch."""

import gc
import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import psutil

from tal_study.tuning.resources import Node, this_machine
from tal_study.util.errors import InputError
from tal_study.util.processes import descendants, kill_all

# With reports off, Ray still posts one that says so, unless the URL is none.
NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled"}
_SWITCHES = {
    **NO_REPORTS,
    "RAY_ENABLE_AUTO_CONNECT": "0",  # a stray call after the shutdown would start a Ray with none of these
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even when told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),  # Tune's own state is never restored
}
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_LONGEST_TEMP_DIR = 28  # Ray's socket paths must fit in 107 bytes, or 103 on macOS
_OBJECT_STORE_BYTES = 200 * 2**20  # only pieces of checkpoints pass through it
_NO_CLIENT = "Ray Client (ray://) cannot run a study. Run on a node of the cluster, as `ray job submit` does."
_CONNECT_TIMEOUT_S = 5


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """A connection that the caller has made already is used, and left open."""
    with ExitStack() as stack:
        stack.enter_context(_environment(_SWITCHES if address or is_connected() else _SWITCHES | _private_switches()))
        import ray

        if ray.is_initialized():
            if ray.util.client.ray.is_connected():
                raise InputError(_NO_CLIENT)
            if address not in (None, "auto", current := ray.get_runtime_context().gcs_address):
                raise InputError(f"--address: this process is connected to the Ray at {current}, not to {address}")
            yield
            return
        options = stack.enter_context(_joined_cluster(address) if address else _private_cluster())
        try:
            with _keeping_sigterm(), _children_deaf_to_hangup():
                ray.init(**options, log_to_driver=False, logging_level=logging.CRITICAL)
        except Exception as error:
            if not address:
                raise
            raise InputError(f"--address: cannot join {address}: {error}") from None
        yield


def _private_switches() -> dict[str, str]:
    """Ray keeps its token in the home folder, so where that cannot be written it gets one for this run."""
    has_token = "RAY_AUTH_TOKEN" in os.environ or os.access(os.path.expanduser("~"), os.W_OK)  # noqa: PTH111
    return _LOOPBACK_ONLY | ({} if has_token else {"RAY_AUTH_TOKEN": secrets.token_hex(32)})


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Raises if Ray has renamed it."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _environment(switches: dict[str, str]) -> Iterator[None]:
    """Undoes its own changes only: MLflow's switches, set meanwhile on another thread, must stay."""
    before = {name: os.environ[name] for name in switches if name in os.environ}
    os.environ.update(switches)
    try:
        yield
    finally:
        for name in switches:
            os.environ.pop(name, None)
        os.environ.update(before)


def nodes() -> list[Node]:
    import ray

    alive = [(node, node["Resources"]) for node in ray.nodes() if node["Alive"]]
    return [Node(n["NodeManagerHostname"], has.get("CPU", 0), has.get("GPU", 0), n["NodeID"]) for n, has in alive]


def without_api_server() -> AbstractContextManager[object]:
    """It would query cloud metadata addresses, and Ray has no switch for it."""
    from ray._private import node

    return _replaced(node.Node, "start_api_server", lambda *_, **__: None)


@contextmanager
def _joined_cluster(address: str) -> Iterator[dict[str, Any]]:
    if "://" in (os.environ.get("RAY_ADDRESS", "") if address == "auto" else address):
        raise InputError(f"--address: {_NO_CLIENT}")
    if address != "auto":
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal():
            raise InputError(f"--address: expected auto or the head's HOST:PORT, not {address}")
        try:  # Ray itself would retry for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
        except (OSError, OverflowError) as error:
            raise InputError(f"--address: no Ray cluster answers at {address}: {error}") from None
    try:
        yield {"address": address}
    finally:
        _shut_down()


@contextmanager
def _private_cluster() -> Iterator[dict[str, Any]]:
    from ray._private import ray_constants

    parent = tempfile.gettempdir() if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_DIR else "/tmp"
    machine = this_machine()
    with (
        tempfile.TemporaryDirectory(prefix="tal", dir=parent, ignore_cleanup_errors=True) as temp_dir,
        without_api_server(),
        # The variable is read at import, which the caller may have done already.
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        try:
            yield {
                "address": "local",
                "num_cpus": int(machine.cpus),
                "num_gpus": int(machine.gpus),
                "object_store_memory": _OBJECT_STORE_BYTES,
                "include_dashboard": False,
                "_temp_dir": temp_dir,
            }
        finally:
            # Busy workers and Ray's agents would outlive the shutdown.
            started = [process for process in descendants() if _belongs_to_ray(process, temp_dir)]
            started += [child for process in started for child in descendants(process.pid)]
            _shut_down()
            kill_all(started)


def _shut_down() -> None:
    """If another thread frees one of Ray's handles during the shutdown, Ray exits the whole process."""
    import ray

    gc.collect()
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_collecting:
            gc.enable()


def _belongs_to_ray(process: psutil.Process, temp_dir: str) -> bool:
    with suppress(psutil.Error):
        return temp_dir in " ".join(process.cmdline())
    return False


@contextmanager
def _children_deaf_to_hangup() -> Iterator[None]:
    """A closed terminal signals Ray's daemons too. If they died first, Ray would exit us without our clean-up."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """ray.init installs a handler that exits without our clean-up."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
