import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose
from service.clients import TOKEN, create_client, encode_images

import resight
from resight import limits
from resight.results import Result


def test_routes_match_python_api(shared_gallery_directory, model_directory, image_paths):
    client = create_client(shared_gallery_directory)
    camera = client.get("/api/gallery").json()["cameras"][0]
    options = {"top": 3, "camera": camera, "time": "100", "in_cameras": [camera], "after": "5"}
    actual = client.post("/api/search", files=encode_images(*image_paths[:2]), data={**options, "before": ""}).json()
    assert actual == resight.search(image_paths[:2], gallery=shared_gallery_directory, **options).to_dict()
    embeddings = client.post("/api/embed", files=encode_images(*image_paths[:2])).json()["vectors"]
    assert_allclose(embeddings, resight.Embedder(model_directory)(image_paths[:2]), atol=1e-4)
    assert "/api/forget" in client.get("/openapi.json").json()["paths"]
    assert "false_match_rate" in client.get("/docs").text
    assert "://" not in client.get("/docs").text + client.get("/").text


def test_detect_returns_boxes_or_501(shared_gallery_directory, image_paths):
    def detect_whole_frame(frame):
        return [{"box": [0, 0, *frame.size], "score": 0.5}]

    frames = encode_images(*image_paths[:2])
    client = create_client(shared_gallery_directory, detector=detect_whole_frame)
    assert client.get("/api/gallery").json()["detector"]
    detections = client.post("/api/detect", files=frames).json()["detections"]
    assert detections == [[{"box": [0, 0, 64, 128], "score": 0.5}]] * 2
    assert client.post("/api/detect", files=[("images", ("a.jpg", b"text"))]).status_code == 422
    assert create_client(shared_gallery_directory).post("/api/detect", files=frames).status_code == 501


def test_uploaded_entry_is_searchable_and_deletable(gallery_directory, second_site_table, image_paths):
    client = create_client(gallery_directory)
    upload = encode_images(next(second_site_table.parent.rglob("*.jpg")), name="../x.jpg")
    for _ in range(2):
        (entry,) = client.post("/api/add", files=upload, data={"camera": "=é"}).json()["entries"]
    assert client.get("/api/gallery").json()["entries"] == len(image_paths) + 1
    hits = client.post("/api/search", data={"entries": entry["id"]}).json()["results"][0]
    assert entry["id"] not in [hit["id"] for hit in hits]
    hit = client.post("/api/search", files=upload).json()["results"][0][0]
    assert (hit["path"], hit["camera"], hit["person"]) == (entry["path"], "=é", entry["person"])
    assert client.get(f"/api/pictures/{entry['id']}").content.startswith(b"\xff\xd8")
    assert client.post("/api/forget", json={"paths": [entry["path"]]}).json()["erased"] == 1
    assert client.get(f"/api/pictures/{entry['id']}").status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.example", "Authorization": ""}, 401),
        ({"Host": "127.0.0.1.other.example:8000", "Authorization": ""}, 401),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Length": str(10**9)}, 413),
        ({"Transfer-Encoding": "chunked"}, 411),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000", "Sec-Fetch-Site": "same-origin"}, 200),
    ],
)
def test_middleware_allows_only_authenticated_same_origin_requests(shared_gallery_directory, headers, status):
    assert create_client(shared_gallery_directory).get("/api/gallery", headers=headers).status_code == status


def test_token_is_required_off_loopback_and_verified(shared_gallery_directory):
    for token in (None, "short"):
        with pytest.raises(resight.InputError, match="RESIGHT_TOKEN"):
            resight.serve(gallery=shared_gallery_directory.parent / "none", host="0.0.0.0", token=token)
    client = create_client(shared_gallery_directory, token=None)
    assert client.get("/api/gallery").status_code == 401
    assert client.get("/api/gallery", headers={"Authorization": "Bearer wrong"}).status_code == 401
    valid_headers = {"Authorization": f"Bearer {TOKEN}", "Host": "cameras.example"}
    assert client.get("/api/gallery", headers=valid_headers).status_code == 200


def test_concurrency_limit_counts_only_requests_in_progress(shared_gallery_directory, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONCURRENT_REQUESTS", 1)
    concurrent_statuses = []

    def send_concurrent_request(gallery):
        concurrent_statuses.append(client.get("/api/gallery").status_code)
        return Result()

    monkeypatch.setattr("resight.service.app.summarize_gallery", send_concurrent_request)
    client = create_client(shared_gallery_directory)
    assert [client.get("/api/gallery").status_code for _ in range(2)] == [200, 200]
    assert concurrent_statuses == [503, 503]


def test_invalid_request_returns_422_and_names_field(shared_gallery_directory, image_paths):
    client = create_client(shared_gallery_directory)

    def post_search(**fields):
        return client.post("/api/search", files=encode_images(image_paths[0]), data=fields)

    responses_by_message = {
        "is unreadable": client.post("/api/search", files=[("images", ("a.jpg", b"text"))]),
        "the limit is 64": client.post("/api/embed", files=encode_images(*image_paths[:65])),
        "top must be from 1 to 1,000, got 0": post_search(top=0),
        "false_match_rate must be": post_search(false_match_rate=2),
        "after": post_search(after="soon"),
        "in_camra": post_search(in_camra="door"),
        "no entry with the id": post_search(entries="unknown"),
        "nothing to search for": client.post("/api/search", data={"top": 3}),
        "exactly one of paths, before and person": client.post("/api/forget", json={}),
        "neither seconds nor a date": client.post("/api/forget", json={"before": "last week"}),
    }
    for message, response in responses_by_message.items():
        assert response.status_code == 422, message
        assert message in response.text
        assert "--" not in response.text
    paths = ("/api/pictures/' OR '1'='1", "/api/pictures/..%2Fgallery.json", "/static/..%2Fapp.py")
    assert {client.get(path).status_code for path in paths} == {404}


@pytest.mark.parametrize("pattern", ["*/*.lance/data/*", "*/encoder.onnx"])
def test_damaged_gallery_returns_500(gallery_directory, image_paths, pattern):
    for path in gallery_directory.glob(pattern):
        path.write_bytes(b"")
    response = create_client(gallery_directory).post("/api/search", files=encode_images(image_paths[0]))
    assert response.status_code == 500
    assert "is damaged" in response.json()["detail"]


def test_full_disk_returns_507(gallery_directory, image_paths, monkeypatch):
    def raise_disk_full(file_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    response = create_client(gallery_directory).post("/api/forget", json={"paths": [str(image_paths[0])]})
    assert response.status_code == 507
    assert "disk is full" in response.json()["detail"]


def test_concurrent_search_add_and_forget_lose_no_entries(gallery_directory, image_paths):
    with create_client(gallery_directory) as client:

        def send_request(request_index):
            if request_index == 20:
                return client.post("/api/forget", json={"paths": [str(image_paths[-1])]})
            route = "/api/search" if request_index % 2 else "/api/add"
            return client.post(
                route, files=encode_images(image_paths[request_index]), data={"time": str(request_index)}
            )

        with ThreadPoolExecutor(8) as pool:
            assert {response.status_code for response in pool.map(send_request, range(72))} == {200}
        assert client.get("/api/gallery").json()["entries"] == len(image_paths) + 35 - 1
