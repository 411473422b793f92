"""The file from which the server's owner reads a generated token."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

log = logging.getLogger(__name__)


def _write_private_file(path: Path, text: str) -> None:
    """Write `text` to a new file of mode 0600 and rename it to `path`, so that no existing mode or link is reused."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete_on_close=False) as file:
        file.write(text)
        file.close()
        Path(file.name).replace(path)


@contextmanager
def store_token(token: str, host: str, port: int) -> Iterator[Path | None]:
    """Store `token` in the user's state directory until the context exits.

    The file is outside the gallery, which may be read-only or shared. It contains a complete HTTP header, so that
    `curl -H @FILE` sends the token without exposing it in the process list.

    Yields:
        The file's path, or None, after a warning, if it cannot be written.
    """
    try:
        state_home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        path = state_home.absolute() / "resight" / f"{quote(host)}-{port}.header"
        _write_private_file(path, f"Authorization: Bearer {token}\n")
    except (OSError, RuntimeError) as error:  # Path.home raises RuntimeError for a user with no home directory
        log.warning("Cannot write the token file (%s). Set XDG_STATE_HOME to a writable directory.", error)
        yield None
        return
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)
