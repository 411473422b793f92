"""The web app in headless Chromium."""

import re
from datetime import UTC, datetime
from urllib.parse import parse_qs

import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect
from service.clients import CAMERA_WITH_MARKUP, START_TIME, TOKEN

import resight
from resight.api.inspect_people import describe_person, read_people_table, review_links

PHONE_VIEWPORT = {"width": 375, "height": 667}
FRAME_SIZE = (640, 360)
PERSON_BOX = [200, 100, 264, 228]
DROP_FILE_SCRIPT = """bytes => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], "query.jpg"));
  document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""


@pytest.fixture
def frame_path(image_paths, tmp_path):
    """A full frame with the first crop at PERSON_BOX."""
    frame = Image.new("RGB", FRAME_SIZE, "gray")
    frame.paste(Image.open(image_paths[0]), PERSON_BOX)
    frame.save(tmp_path / "frame.png")
    return tmp_path / "frame.png"


def detect_person(frame):
    assert frame.size == FRAME_SIZE
    return [{"box": PERSON_BOX, "score": 0.9}, {"box": [0, 0, 9, 9], "score": 0.4}]


def get_person_id(gallery, image_path):
    return read_people_table(gallery=gallery).set_index("path")["person"][str(image_path)]


def get_url_parameters(page):
    return {name: value for name, (value,) in parse_qs(page.evaluate("location.hash").partition("?")[2]).items()}


def wait_until_idle(page):
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def go_back_and_reload(page):
    """Reload only once the URL has changed, because a reload cancels a pending history traversal."""
    url = page.url
    page.go_back()
    expect(page).not_to_have_url(url)
    page.reload()


def click_button(page, name):
    scope = page.locator("dialog[open]") if page.locator("dialog[open]").count() else page
    scope.get_by_role("button", name=name).first.click()


def apply_filters(page, **values):
    for name, value in values.items():
        page.fill(f"[name={name}]", value)
    click_button(page, "Apply")
    wait_until_idle(page)


def assert_accessible(page):
    """Assert that the page has no horizontal overflow and no serious axe-core violation."""
    wait_until_idle(page)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    violations = Axe().run(page).response["violations"]
    assert [violation for violation in violations if violation["impact"] in ("serious", "critical")] == []


def test_token_leaves_address_bar_and_links_open_after_sign_in(page, start_server, shared_dated_gallery, tmp_path):
    server = start_server(shared_dated_gallery.directory)
    (page_url,) = re.findall(r"Open (\S+)", (tmp_path / "stderr.txt").read_text())
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto(page_url)
    expect(page.get_by_text("Find a person")).to_be_visible()
    expect(page).to_have_url(f"{server.url}/")

    person_url = f"{server.url}/#/people/1"
    with page.context.new_page() as second_tab:
        second_tab.goto(person_url)
        expect(second_tab.locator(".session").first).to_be_visible()

    page.evaluate("sessionStorage.setItem('token', 'expired')")
    page.goto(person_url)
    page.get_by_label("Token").fill(TOKEN)
    click_button(page, "Sign in")
    expect(page.get_by_text("The server rejected this token.")).to_be_visible()
    page.get_by_label("Token").fill(server.token)
    click_button(page, "Sign in")
    expect(page.locator(".session").first).to_be_visible()

    page.evaluate("sessionStorage.setItem('token', 'expired')")
    page.reload()
    expect(page.locator("#login")).to_be_visible()
    page.evaluate("url => { location.href = url; }", page_url)  # only the fragment changes
    expect(page.get_by_text("Find a person")).to_be_visible()
    expect(page.locator("#login")).to_be_hidden()
    assert not any(server.token in request_url for request_url in request_urls)


def test_frame_is_searched_by_detection_drag_or_keyboard(page, open_app, shared_dated_gallery, frame_path, image_paths):
    person_id = get_person_id(shared_dated_gallery, image_paths[0])
    page.set_viewport_size(PHONE_VIEWPORT)
    open_app(shared_dated_gallery, detect_person)
    page.set_input_files("#file", frame_path)
    expect(page.get_by_text("1 person detected")).to_be_visible()
    expect(page.locator(".verdict")).to_have_count(0)

    click_button(page, "Detected person 1")
    verdict = page.locator("#verdict")
    expect(verdict).to_be_focused()
    expect(page.locator(".person-card").first).to_contain_text(f"Person {person_id}Score 1.00")
    expect(verdict).to_be_in_viewport(ratio=1)
    assert page.evaluate("scrollY") == 0
    page.keyboard.press("Tab")
    expect(page.locator(".person-card").first).to_be_focused()
    assert_accessible(page)

    canvas = page.locator("canvas")
    canvas.scroll_into_view_if_needed()
    bounds = canvas.bounding_box()
    page.mouse.move(bounds["x"] + 0.75 * bounds["width"], bounds["y"] + 0.5 * bounds["height"])
    page.mouse.down()
    page.mouse.move(bounds["x"] + 0.5 * bounds["width"], 0, steps=2)  # above the frame
    page.mouse.up()
    wait_until_idle(page)
    assert [*map(int, get_url_parameters(page)["box"].split(","))] == pytest.approx([320, 0, 480, 180], abs=2)
    expect(page.get_by_alt_text("The query")).to_have_js_property("naturalHeight", 180)

    page.go_back()
    expect(page.locator(".person-card").first).to_contain_text("Score 1.00")
    for key in ("ArrowRight", "Shift+ArrowDown", "Enter"):
        canvas.press(key)
    assert get_url_parameters(page)["box"] == "213,100,277,235"
    go_back_and_reload(page)
    expect(page.locator(".person-card").first).to_contain_text(f"Person {person_id}Score 1.00")


def test_search_filters_apply_or_explain_and_reset_for_new_image(page, open_app, shared_dated_gallery, image_paths):
    open_app(shared_dated_gallery)
    page.set_input_files("#file", {"name": "notes.jpg", "mimeType": "image/jpeg", "buffer": b"text"})
    expect(page.locator("#error")).to_contain_text("“notes.jpg” is not an image")

    pending_routes = []
    page.route("**/api/search", pending_routes.append, times=1)
    page.set_input_files("#file", image_paths[0])
    expect(page.get_by_text("Searching…")).to_be_visible()
    expect(page.get_by_role("progressbar")).to_be_visible()
    while not pending_routes:
        page.wait_for_timeout(10)
    pending_routes[0].continue_()
    expect(page.locator("#verdict")).to_contain_text(re.compile("match", re.IGNORECASE))

    page.select_option("[name=in_cameras]", CAMERA_WITH_MARKUP)
    page.select_option("[name=camera]", "camera-2")
    apply_filters(page, after="9:05", before="9:08", time="9:06")
    filters = {"in_cameras": CAMERA_WITH_MARKUP, "after": START_TIME + 300, "before": START_TIME + 480}
    people = resight.list_people(gallery=shared_dated_gallery, **filters).people
    names = page.locator(".person-card strong").all_text_contents()
    assert len(names) == min(len(people), 12) > 0
    assert set(names) <= {f"Person {person['person']}" for person in people}
    expect(page.locator("[name=after]")).to_have_value("2024-03-15 09:05:00")
    page.select_option("#time-zone", "utc")
    expect(page.locator("[name=after]")).to_have_value("2024-03-15 00:05:00")

    apply_filters(page, before="0:01")
    expect(page.locator(".options .error")).to_have_text("“Before” must be later than “From”.")
    apply_filters(page, after="14:30", before="")
    expect(page.locator(".verdict")).to_contain_text("No sightings pass the filters")
    expect(page.locator(".verdict")).to_contain_text("The recordings cover 2024-03-15 00:00")
    page.goto(f"{page.url}&before={START_TIME}")  # only the server checks the values in a link
    expect(page.locator("#error")).to_contain_text("“From”")

    page.evaluate(DROP_FILE_SCRIPT, list(image_paths[-1].read_bytes()))
    person_id = get_person_id(shared_dated_gallery, image_paths[-1])
    expect(page.locator(".person-card").first).to_contain_text(f"Person {person_id}Score 1.00")
    assert list(get_url_parameters(page)) == ["image"]
    expect(page.locator("[name=time]")).to_have_value("")


def test_operator_merges_follows_splits_and_erases_person(page, open_app, dated_gallery):
    people = resight.list_people(gallery=dated_gallery).people
    first = next(person for person in people if CAMERA_WITH_MARKUP in person["cameras"])
    second = next(person for person in people if "yard" in person["recordings"] and person != first)
    person_id = min(first["person"], second["person"])
    url = open_app(dated_gallery)
    page.goto(f"{url}#/people/{first['person']}")
    click_button(page, "Merge…")
    page.get_by_label("Person number").fill(str(second["person"]))
    click_button(page, "Compare")
    click_button(page, "Merge")
    expect(page.get_by_role("status")).to_contain_text(f"into Person {person_id}.")

    tracks = describe_person(person_id, gallery=dated_gallery).tracks
    assert len(tracks) == first["track_count"] + second["track_count"]
    for recording in ("yard", "hall"):
        page.get_by_label("Recording").select_option(index=["hall", "yard"].index(recording))
        expected_tracks = [track for track in tracks if track["recording"] == recording]
        start_times = [datetime.fromtimestamp(int(track["start"]) + 9 * 3600, UTC) for track in expected_tracks]
        expect(page.locator(".tile label > span:last-child")).to_have_text([f"{time:%T}" for time in start_times])
    expect(page.locator(".tile").get_by_text(CAMERA_WITH_MARKUP).first).to_be_visible()
    expect(page.locator(".tile img").first).to_have_js_property("naturalHeight", 128)

    page.get_by_role("checkbox").first.check()
    assert_accessible(page)
    click_button(page, "Split off…")
    click_button(page, "Split")
    expect(page.get_by_role("status")).to_contain_text("Moved 1 sighting")
    new_person_id = int(page.url.rpartition("/")[2])
    (track,) = describe_person(new_person_id, gallery=dated_gallery).tracks
    assert track["track"] == expected_tracks[0]["track"]

    entry_count = dated_gallery.count_entries()
    click_button(page, "Erase…")
    expect(page.locator("dialog img")).to_have_count(track["entry_count"])
    expect(page.locator("dialog .paths")).to_contain_text(track["entries"][0]["path"])
    assert_accessible(page)
    assert dated_gallery.count_entries() == entry_count
    click_button(page, "Erase")
    expect(page.get_by_role("status")).to_contain_text(f"Erased Person {new_person_id}")
    assert dated_gallery.count_entries() == entry_count - track["entry_count"]
    page.goto(f"{url}#/people/{new_person_id}")
    expect(page.get_by_text("This person is not in the gallery")).to_be_visible()


def test_people_review_visits_and_documentation_on_phone(page, open_app, dated_gallery):
    page.set_viewport_size(PHONE_VIEWPORT)
    url = open_app(dated_gallery)
    page.get_by_role("link", name="People").click()
    page.select_option("[name=in_cameras]", CAMERA_WITH_MARKUP)
    apply_filters(page, after="2024-03-15 09:05")
    people = resight.list_people(gallery=dated_gallery, in_cameras=CAMERA_WITH_MARKUP, after=START_TIME + 300).people
    expected_names = [f"Person {person['person']}" for person in people]
    expect(page.locator(".person-card strong")).to_have_text(expected_names)
    assert_accessible(page)
    page.locator(".person-card").first.click()
    expect(page).to_have_title(f"{expected_names[0]} · resight")
    go_back_and_reload(page)
    expect(page.locator(".person-card strong")).to_have_text(expected_names)

    page.get_by_role("link", name="Review").click()
    track = review_links(gallery=dated_gallery).uncertain_tracks[0]
    expect(page.locator("article h3").first).to_have_text(f"Is this Person {track['person']}?")
    assert_accessible(page)
    click_button(page, "Split off…")
    click_button(page, "Split")
    expect(page.get_by_role("status")).to_contain_text(f"Moved 1 sighting from Person {track['person']}")

    track = review_links(gallery=dated_gallery).uncertain_tracks[0]
    expect(page.locator("article h3").first).to_have_text(f"Is this Person {track['person']}?")
    click_button(page, "Confirm…")
    expect(page.locator("dialog .tile").first).to_be_visible()
    click_button(page, "Confirm")
    expect(page.get_by_role("status")).to_have_text(f"Confirmed Person {track['person']}.")
    assert track["person"] not in [item["person"] for item in review_links(gallery=dated_gallery).uncertain_tracks]

    page.get_by_role("link", name="Visits").click()
    expect(page.locator(".totals dd").first).to_have_text(str(resight.list_people(gallery=dated_gallery).total))
    expect(page.get_by_role("cell", name=CAMERA_WITH_MARKUP, exact=True)).to_be_visible()
    assert_accessible(page)
    page.goto(f"{url}docs")
    assert_accessible(page)


def test_times_are_parsed_and_formatted(page, open_app, shared_dated_gallery):
    open_app(shared_dated_gallery)
    one_day = {"start": START_TIME, "end": START_TIME + 3600}
    two_days = {"start": START_TIME, "end": START_TIME + 86_400}
    elapsed = {"start": 0, "end": 100_000}
    cases = [
        ("14:30", one_day, "2024-03-15 14:30:00"),
        (" 2:30 PM ", one_day, "2024-03-15 14:30:00"),
        ("2024-03-15", two_days, "2024-03-15 00:00:00"),
        ("2024-03-15T14:30:05Z", two_days, "2024-03-15 23:30:05"),
        ("2024/3/15 14:30 -05:30", two_days, "2024-03-16 05:00:00"),
        ("14:30", two_days, "needs a date"),
        ("2024-02-30 10:00", one_day, "is not a valid time"),
        ("25:00", one_day, "is not a valid time"),
        ("1430", one_day, "is not a valid time"),
        ("75.5", elapsed, "00:01:15"),
        ("1:30", elapsed, "01:30:00"),
        ("1:30", {"start": 0, "end": 120}, "00:01:30"),
        ("-0:00:05", elapsed, "-00:00:05"),
        ("day 2 1:02:03", elapsed, "Day 2 01:02:03"),
        ("2024-03-15", elapsed, "has a date"),
    ]
    script = """async ([text, range]) => {
      const { formatTime, parseTime } = await import("/static/lib/time.js");
      try { return formatTime(parseTime(text, range)); } catch (error) { return error.message; }
    }"""
    for text, time_range, expected in cases:
        assert page.evaluate(script, [text, time_range]).startswith(expected), text
