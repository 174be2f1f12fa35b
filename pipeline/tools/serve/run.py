"""Starts the server: checks the address, loads the models, and serves until it is stopped."""

import ipaddress
import os
import socket
from collections.abc import Sequence
from contextlib import closing

import uvicorn

from pipeline.core.errors import UserError
from pipeline.core.progress import log
from pipeline.core.signals import exiting_on_signals
from pipeline.tools.model_resolution import REGISTRY, has_registry
from pipeline.tools.serve.app import create_app
from pipeline.tools.serve.following import Follower, following
from pipeline.tools.serve.live_models import LiveModel, LiveModels

_MIN_TOKEN_LENGTH = 16
_SECONDS_TO_FINISH = 60


def serve(named: Sequence[str], host: str, port: int) -> None:
    token = os.environ.get("BIORESTORE_TOKEN", "")
    with (
        exiting_on_signals(),
        _listen(host, port, token) as listener,
        closing(LiveModels()) as models,
        following(_load(named, models)),
    ):
        config = uvicorn.Config(
            create_app(models, token),
            log_level="warning",  # It would log each request's address.
            server_header=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        shown = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(
            host, f"[{host}]" if ":" in host else host
        )
        log(f"Serving at http://{shown}:{port}/ until you press Ctrl-C.")
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int, token: str) -> socket.socket:
    if token and not (len(token) >= _MIN_TOKEN_LENGTH and token.isascii() and token.isprintable()):
        raise UserError(
            f"BIORESTORE_TOKEN must have {_MIN_TOKEN_LENGTH} or more ASCII characters: set it to "
            "the output of `openssl rand -hex 24`."
        )
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (token or ipaddress.ip_address(address[0]).is_loopback):
            raise UserError(
                f"Other machines could reach {host}, so requests need a token: set "
                "BIORESTORE_TOKEN to the output of `openssl rand -hex 24`."
            )
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise UserError(
            f"Can't serve on {host}, port {port} ({error.strerror}): change --port or --host."
        ) from None
    # Connections inherit it. Without it, each answer's last packet would wait for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _load(named: Sequence[str], models: LiveModels) -> list[Follower]:
    """Loads the first models, and returns the followers of those that are aliases."""
    followers = [] if named else [Follower(models, "iris"), Follower(models, "face")]
    for name in named:
        taken = {*models.infos(), *(follower.branch for follower in followers)}
        if name.startswith(REGISTRY) and ("@" in name or name.endswith("/latest")):
            branch = "face" if name.startswith(f"{REGISTRY}sam3d") else "iris"
            followers.append(Follower(models, branch, name))
        else:
            model = LiveModel(None, name)
            models.put(branch := model.source.info.branch, model)
        if branch in taken:
            raise UserError(f"--model names two {branch} models: start a server for each.")
    for follower in followers:
        follower.check()
    if not (models.infos() or has_registry()):
        raise UserError(
            "There is no model to serve: name one with --model, or run this in a workspace, or "
            "with MLFLOW_TRACKING_URI set."
        )
    return followers
