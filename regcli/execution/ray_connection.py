"""Joining a Ray cluster or starting a private one, and checking that its nodes have the same versions."""

import logging
import os
import signal
import site
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from regcli import __version__
from regcli.errors import UserError
from regcli.store.folder import ARITHMETIC

# Ray reads this when it is imported. Without it, Ray on Linux swaps 127.0.0.1 for the machine's routable address.
LOOPBACK_ONLY = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
USERS_HOME = "REGCLI_USERS_HOME"
HOME_VARIABLES = ("HOME", "USERPROFILE")  # Windows uses the second.
TOKEN_HELP = (
    "the cluster's authentication token is missing here, or differs. Copy ~/.ray/auth_token from the head node to "
    "this machine. If the cluster was started with RAY_AUTH_MODE=disabled, set that here too."
)


def connect(address: str, cpus: int, held: ExitStack) -> Any:
    """Return the `ray` module, connected to the cluster until `held` closes."""
    private = address == "local"
    if private and "ray" in sys.modules and os.environ.get(LOOPBACK_ONLY) != "0":
        raise UserError(
            f"Ray is imported already, so a private cluster would be open to the network. Set {LOOPBACK_ONLY}=0 first."
        )
    if private:
        os.environ |= {LOOPBACK_ONLY: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    elif address != "auto":
        _require_reachable(address)
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")
    try:
        import ray
    except ImportError:
        raise UserError('--cluster needs the ray extra. In regcli\'s folder, run: pip install ".[ray]"') from None
    if ray.is_initialized():
        raise UserError("This process is connected to Ray already. Call ray.shutdown() first.")
    handler = signal.getsignal(signal.SIGTERM)
    options: dict[str, Any] = {"num_cpus": cpus, "include_dashboard": False} if private else {}
    try:
        # The address "local" starts a new cluster even if RAY_ADDRESS is set or another one is running.
        with _use_private_home(held) if private else nullcontext():
            held.callback(_forget_token)
            held.callback(ray.shutdown)
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except ray.exceptions.AuthenticationError:
        raise UserError(f"--cluster {address}: {TOKEN_HELP}") from None
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UserError(f"--cluster {address}: {' '.join(str(error).split())[:400]}") from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # Ray installs its own
    return ray


def _forget_token() -> None:
    """Make Ray read the token again. It keeps one for the whole process, but each private cluster has its own."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _use_private_home(held: ExitStack) -> Iterator[None]:
    """Start Ray's processes in a temporary home folder. Tasks switch back to the user's own.

    Even with usage reporting off, Ray asks the clouds' metadata servers where it runs, unless the home folder has a
    cluster file. This one has such a file, and it also receives the private cluster's authentication token.
    """
    home, before = held.enter_context(TemporaryDirectory(prefix="regcli-ray-")), dict(os.environ)
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    changes = dict.fromkeys(HOME_VARIABLES, home) | {USERS_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}
    os.environ |= changes
    try:
        yield
    finally:
        for name in changes:
            del os.environ[name]
        os.environ |= before


def _require_reachable(address: str) -> None:
    """Refuse an address where nothing answers. Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdigit():
        raise UserError(f'--cluster: "{address}" is not local, auto or the head node\'s HOST:PORT.')
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise UserError(
            f"--cluster {address}: nothing answers there ({error}). Start one with `ray start --head`."
        ) from None


def make_version_check() -> Callable[[], str | None]:
    """Return a function that says how a node's versions differ. It is pickled by value, so it needs no regcli."""
    mine = f"regcli {__version__} (arithmetic {ARITHMETIC}) and torch {version('torch').partition('+')[0]}"

    def mismatch() -> str | None:
        import importlib.metadata
        import platform

        try:
            import regcli.store.folder

            torch_version = importlib.metadata.version("torch").partition("+")[0]
            theirs = (
                f"regcli {regcli.__version__} (arithmetic {regcli.store.folder.ARITHMETIC}) and torch {torch_version}"
            )
        except ImportError as error:
            theirs = f"no {error.name}"
        if theirs == mine:
            return None
        return f"The node {platform.node()} has {theirs}, but this machine has {mine}. Install the same versions."

    return mismatch
