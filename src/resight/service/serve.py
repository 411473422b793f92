"""`serve`: expose a gallery through an HTTP API and a web page."""

import ipaddress
import logging
import secrets
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from threadpoolctl import threadpool_limits

from resight.api.open_gallery import GalleryLike, open_gallery
from resight.backends.device import DeviceLike
from resight.errors import InputError, Parameter
from resight.extras import require_extra
from resight.service.token_file import store_token

log = logging.getLogger(__name__)

_MIN_TOKEN_LENGTH = 16
_GENERATED_TOKEN_BYTES = 24
_IDLE_TIMEOUT_SECONDS = 5


class ServerUrl(str):
    """A server's base URL, with no token and no trailing slash.

    Attributes:
        token: The bearer token that the server requires.
    """

    token: str


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_token(token: str | None, host: str) -> None:
    hint = (
        t"set {Parameter('token')} (the command reads RESIGHT_TOKEN) "
        t"to at least {_MIN_TOKEN_LENGTH} random ASCII characters"
    )
    if token and not (len(token) >= _MIN_TOKEN_LENGTH and token.isascii()):
        raise InputError(t"the token is too weak; {hint}")
    if not token and not _is_loopback(host):
        raise InputError(t"other machines can reach '{host}', so it requires a token; {hint}")


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(
            t"cannot listen on {host}, port {port} ({error}); choose another {Parameter('port')} or {Parameter('host')}"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    *,
    gallery: GalleryLike,
    port: int = 8000,
    host: str = "127.0.0.1",
    token: str | None = None,
    ready: Callable[[ServerUrl], object] | None = None,
    detector: str | Path | None = None,
    device: DeviceLike = "auto",
) -> None:
    """Serve a gallery as a web page and an HTTP API, until interrupted.

    Args:
        gallery: A gallery directory, or an open gallery.
        port: The TCP port. 0 selects a free one.
        host: The bind address. Any address other than loopback requires `token`.
        token: The bearer token that each API request must send: at least 16 ASCII characters. By default a random
            one is generated, written to a file that only the user can read, and printed to stderr in the page's URL.
        ready: Called with the base URL once the port is open. The URL is a string whose `token` attribute is the token.
        detector: Finds people in full frames, as in `track`. By default `track`'s, if it has been downloaded.
        device: The device that embeds images, as in `search`.

    Raises:
        InputError: The token is missing or too weak, or the address cannot be bound.
        StorageError: The gallery is damaged.
    """
    require_extra("serve")
    import uvicorn

    from resight.service.app import create_app
    from resight.service.detection_routes import create_frame_detector
    from resight.service.protocol import IdleTimeoutProtocol

    _check_token(token, host)
    gallery = open_gallery(gallery, device=device)
    gallery.load_embedder()  # fails now if the model is damaged
    frame_detector = create_frame_detector(detector, device)
    with (
        _open_listener(host, port) as listener,
        threadpool_limits(1, "blas"),  # requests run concurrently, so each is limited to one BLAS thread
        suppress(KeyboardInterrupt),
        ExitStack() as stack,
    ):
        bound_port = listener.getsockname()[1]
        url_host = f"[{host}]" if ":" in host else host
        url = ServerUrl(f"http://{url_host}:{bound_port}")
        url.token = token or secrets.token_hex(_GENERATED_TOKEN_BYTES)
        log.info("Serving on %s", url)
        if not token:
            if token_path := stack.enter_context(store_token(url.token, host, bound_port)):
                log.info("The token is in %s", token_path)
            # The token bypasses logging, whose handlers may write to shared files. A browser does not send the
            # fragment, so it reaches no access log either.
            print(f"Open {url}/#token={url.token}", file=sys.stderr, flush=True)
        if ready:
            ready(url)
        config = uvicorn.Config(
            create_app(gallery, url.token, frame_detector),
            log_level="warning",
            http=IdleTimeoutProtocol,
            ws="none",
            timeout_keep_alive=_IDLE_TIMEOUT_SECONDS,
        )
        uvicorn.Server(config).run([listener])
