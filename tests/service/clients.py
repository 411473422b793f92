"""Constants and helpers for the tests of the HTTP API and the web app."""

from fastapi.testclient import TestClient

import resight
from resight.service.app import create_app

TOKEN = "a-long-enough-token"
CAMERA_WITH_MARKUP = "=<img src=x onerror=\"document.title='run'\">' at the far end of the north_car_park_level_2"
START_TIME = 1_710_460_800  # 2024-03-15 00:00 UTC, which is 09:00 in the page's time zone


def create_client(gallery, token=TOKEN, detector=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    app = create_app(resight.open_gallery(gallery), TOKEN, detector)
    return TestClient(app, base_url="http://127.0.0.1:8000", headers=headers)


def encode_images(*paths, name=None):
    return [("images", (name or path.name, path.read_bytes())) for path in paths]
