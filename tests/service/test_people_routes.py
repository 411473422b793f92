"""The people routes, and the agreement of every response with its documentation."""

import base64
import html
import re

import pytest
from service.clients import CAMERA_WITH_MARKUP, START_TIME, create_client, encode_images

import resight
from resight.analytics.statistics import analyze_visits
from resight.api.inspect_people import describe_person, read_people_table, review_links
from resight.service import response_models
from resight.service.error_responses import ErrorResponse
from resight.service.visit_models import VisitsResponse


def parse_response(response, model):
    """Return the body, after checking that it has exactly the fields and types that `model` documents."""
    model.model_validate_json(response.content, strict=True)
    return response.json()


def test_read_routes_match_python_api_and_documented_models(shared_dated_gallery, image_paths):
    gallery = shared_dated_gallery
    client = create_client(gallery)
    summary = parse_response(client.get("/api/gallery"), response_models.GalleryResponse)
    assert [recording["recording"] for recording in summary["recordings"]] == ["hall", "yard"]

    filters = {"in_cameras": [CAMERA_WITH_MARKUP], "after": START_TIME + 100, "recording": "hall", "offset": 1}
    people = parse_response(client.get("/api/people", params=filters), response_models.PeopleResponse)
    assert people == resight.list_people(gallery=gallery, **filters).to_dict()
    assert client.get("/api/people?recording=").json()["total"] == 0
    person_id = people["people"][0]["person"]
    person = parse_response(client.get(f"/api/people/{person_id}"), response_models.PersonResponse)
    assert person == describe_person(person_id, gallery=gallery).to_dict()
    review = parse_response(client.get("/api/review?limit=3"), response_models.ReviewResponse)
    assert review == review_links(gallery=gallery, limit=3).to_dict()

    options = {"group_by_person": True, "top": 4}
    response = client.post("/api/search", files=encode_images(image_paths[0]), data=options)
    result = parse_response(response, response_models.SearchResponse)
    assert result == resight.search(image_paths[0], gallery=gallery, **options).to_dict()
    assert len({hit["person"] for hit in result["results"][0]}) == 4

    entry_id = person["summary"]["entry_id"]
    response = client.post("/api/pictures", json={"entries": ["unknown", entry_id, entry_id]})
    pictures = parse_response(response, response_models.ThumbnailResponse)["pictures"]
    assert pictures == {entry_id: base64.b64encode(client.get(f"/api/pictures/{entry_id}").content).decode()}


def test_visit_statistics_follow_options_and_gallery_changes(dated_gallery, image_paths):
    client = create_client(dated_gallery)

    def assert_statistics_match(parameters, **options):
        actual = parse_response(client.get("/api/visits", params=parameters), VisitsResponse)
        table = read_people_table(gallery=dated_gallery)
        assert actual == analyze_visits(table.assign(time=table["corrected_time"]), **options).statistics

    assert_statistics_match({})
    assert_statistics_match({"clock_offsets": '{"camera-2": 500}'}, clock_offsets={"camera-2": 500})
    assert_statistics_match({"visit_timeout": 0}, visit_timeout=0)
    response = client.post("/api/add", files=encode_images(image_paths[0]), data={"camera": "new", "time": START_TIME})
    parse_response(response, response_models.AddResponse)
    assert_statistics_match({"visit_timeout": 0}, visit_timeout=0)


def test_merge_split_and_erase_change_people(dated_gallery):
    client = create_client(dated_gallery)
    first, second = sorted(client.get("/api/people?limit=2").json()["people"], key=lambda person: person["person"])
    tracks = [track["track"] for track in client.get(f"/api/people/{second['person']}").json()["tracks"]]
    response = client.post("/api/merge", json={"people": [second["person"], first["person"]]})
    merged = parse_response(response, response_models.CorrectionResponse)
    assert merged == {"person": first["person"], "moved": second["entry_count"]}
    assert client.get(f"/api/people/{second['person']}").status_code == 404

    person_id = client.post("/api/split", json={"person": first["person"], "tracks": tracks}).json()["person"]
    response = client.post("/api/forget", json={"person": person_id, "dry_run": True})
    preview = parse_response(response, response_models.DeleteResponse)
    assert (preview["erased"], len(preview["ids"])) == (0, second["entry_count"])
    for expected_count, erased_count in [(second["entry_count"] + 1, 0), (second["entry_count"],) * 2]:
        response = client.post("/api/forget", json={"person": person_id, "expected_count": expected_count})
        assert response.json()["erased"] == erased_count
    assert client.post("/api/pictures", json={"entries": preview["ids"]}).json() == {"pictures": {}}
    assert client.get(f"/api/people/{first['person']}").json()["summary"]["entry_count"] == first["entry_count"]


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("people?after=20&before=10", None, 422, '{"field":"after"}'),
        ("people?limit=0", None, 422, '{"field":"limit"}'),
        ("people?camera=door", None, 422, "camera"),
        ("people/999999", None, 404, "999"),
        ("people/" + "9" * 30, None, 422, "person id"),
        ("visits?clock_offsets=door", None, 422, "clock_offsets"),
        ("visits?visit_timeout=nan", None, 422, "visit_timeout"),
        ("merge", {"people": [1, 1]}, 422, "two"),
        ("merge", {"people": [1, 999999]}, 404, "999"),
        ("confirm", {"person": 999999}, 404, "999"),
        ("split", {"person": 1, "tracks": ["unknown"]}, 404, "unknown"),
        ("forget", {"person": True}, 422, "integer"),
        ("forget", {"person": 1, "before": 5}, 422, "exactly one of paths, before and person"),
        ("pictures", {"entries": ["id"] * 201}, 422, "200"),
    ],
)
def test_invalid_request_has_documented_error(shared_dated_gallery, path, body, status, message):
    response = create_client(shared_dated_gallery).request("POST" if body else "GET", f"/api/{path}", json=body)
    assert response.status_code == status
    assert message in response.text
    parse_response(response, ErrorResponse)


def test_documentation_has_every_route_field_and_status(shared_dated_gallery):
    client = create_client(shared_dated_gallery)
    openapi = client.get("/openapi.json").json()
    text = html.unescape(re.sub(r"<[^>]+>", "", client.get("/docs").text))
    fields = [item for schema in openapi["components"]["schemas"].values() for item in schema["properties"].items()]
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            assert f"{method.upper()} {path}" in text
            assert create_client(shared_dated_gallery, token=None).request(method, path).status_code == 401
            fields += [(parameter["name"], parameter) for parameter in operation.get("parameters", ())]
            fields += [item for item in operation["responses"].items() if item[0] != "200"]
    for name, field in fields:
        assert re.search(f"{name}.*{re.escape(field['description'].replace('`', ''))}", text), name
