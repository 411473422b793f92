"""The token and the connection handling of a running server."""

import signal
import socket
import stat
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx

import resight
from resight.service.token_file import store_token

TIMEOUT_SECONDS = 30


def fetch_status(url, headers=None):
    return httpx.get(url + "/api/gallery", headers=headers, trust_env=False, timeout=TIMEOUT_SECONDS).status_code


def test_default_server_requires_token_from_private_file(start_server, shared_gallery_directory, tmp_path):
    gallery_paths = set(shared_gallery_directory.rglob("*"))
    server = start_server(shared_gallery_directory)
    token_path = tmp_path / "state" / "resight" / f"127.0.0.1-{urlsplit(server.url).port}.header"
    assert stat.S_IMODE(token_path.stat().st_mode) == 0o600
    assert stat.S_IMODE(token_path.parent.stat().st_mode) == 0o700
    assert token_path.read_text() == f"Authorization: Bearer {server.token}\n"
    assert fetch_status(server.url) == 401
    assert fetch_status(server.url, {"Host": "localhost", "X-Forwarded-For": "127.0.0.1"}) == 401
    assert fetch_status(server.url, {"Authorization": f"Bearer {server.token}"}) == 200
    server.process.send_signal(signal.SIGINT)
    server.process.wait(TIMEOUT_SECONDS)
    assert not token_path.exists()
    assert set(shared_gallery_directory.rglob("*")) == gallery_paths


def test_idle_connections_do_not_block_requests_and_are_closed(start_server, shared_gallery_directory):
    server = start_server(shared_gallery_directory)
    address = ("127.0.0.1", urlsplit(server.url).port)
    headers = {"Authorization": f"Bearer {server.token}"}
    assert fetch_status(server.url, headers) == 200  # waits until the server accepts connections
    with ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection(address, TIMEOUT_SECONDS)) for _ in range(256)]
        connections[0].sendall(b"GET / HTTP/1.1\r\n")
        assert fetch_status(server.url, headers) == 200
        assert {connection.recv(1) for connection in connections} == {b""}


def test_only_generated_tokens_are_printed_and_none_is_logged(
    shared_gallery_directory, tmp_path, monkeypatch, capsys, caplog
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    caplog.set_level("INFO", "resight")
    tokens = []

    def record_token_and_interrupt(url):
        tokens.append(url.token)
        raise KeyboardInterrupt

    for token in (None, None, "a-long-enough-token"):
        resight.serve(gallery=shared_gallery_directory, port=0, token=token, ready=record_token_and_interrupt)
    stderr = capsys.readouterr().err
    assert tokens[0] != tokens[1]
    assert tokens[2] == "a-long-enough-token"
    assert [token in stderr for token in tokens] == [True, True, False]
    assert not any(token in caplog.text for token in tokens)


def test_unwritable_state_directory_logs_warning(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with store_token("token", "127.0.0.1", 8000) as token_path:
        assert token_path is None
    assert "XDG_STATE_HOME" in caplog.text
