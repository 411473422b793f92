// A person's view: their route and tracks, one recording at a time, and the corrections.
import { getJson } from "../lib/api.js";
import { createButton, createElement, setChildren } from "../lib/dom.js";
import { createUrl, navigate } from "../lib/router.js";
import { formatCamera, formatCount, formatPerson, formatRecording, getRecordingKey } from "../lib/text.js";
import { formatDuration, formatTime, formatTimeOfDay, formatTimeRange } from "../lib/time.js";
import { createTrackContent, formatPersonTimes, selectEntryId } from "../components/cards.js";
import { openEraseDialog, openMergeCandidatesDialog, openSplitDialog } from "../components/corrections.js";
import { openDialog } from "../components/dialog.js";
import { createRecordingSelect } from "../components/filters.js";
import { createEmptyState, createPagedList } from "../components/lists.js";
import { createRouteChart, splitIntoSessions } from "../components/route_chart.js";
import { createThumbnail } from "../components/thumbnail.js";

const SESSION_PAGE_SIZE = 10;
const TRACK_PAGE_SIZE = 60;

function openTrackDialog(track) {
  const createEntry = (entry) => [
    createThumbnail(entry.id),
    createElement(
      "span.description",
      entry.corrected_time !== null && createElement("strong", formatTime(entry.corrected_time)),
      createElement("span.muted", entry.path),
      createElement("a", { href: createUrl("/search", { entry: entry.id }) }, "Search with this image"),
    ),
  ];
  const dialog = openDialog(`${formatCamera(track.camera)}: ${formatCount(track.entry_count, "image")}`);
  dialog.setContent(createPagedList("entry-list", track.entries, createEntry, TRACK_PAGE_SIZE));
}

function createHeader(heading, summary) {
  const facts = [
    formatCount(summary.track_count, "sighting"),
    formatCount(summary.entry_count, "image"),
    summary.cameras.length > 0 && formatCount(summary.cameras.length, "camera"),
    formatPersonTimes(summary),
  ];
  const actions = createElement(
    "div.toolbar.actions",
    createElement("a.button", { href: createUrl("/search", { entry: summary.entry_id }) }, "Find similar"),
    createButton("Merge…", () => openMergeCandidatesDialog(summary)),
    createButton("Erase…", () => openEraseDialog(summary.person), "secondary destructive"),
  );
  const description = createElement(
    "div.grow",
    createElement("div.toolbar", heading, summary.pinned && createElement("span.badge", "Reviewed")),
    createElement("p.muted", facts.filter(Boolean).join(" · ")),
  );
  return [createThumbnail(summary.entry_id), description, actions];
}

function createSession(session, createTile) {
  const { start, end, tracks } = session;
  const facts = [formatCount(tracks.length, "sighting"), end > start && formatDuration(end - start)];
  return createElement(
    "section.session.panel.stack",
    createElement(
      "div.toolbar",
      createElement("h3", start === null ? "No recorded time" : formatTimeRange(start, end)),
      createElement("span.muted", facts.filter(Boolean).join(" · ")),
    ),
    start !== null && tracks.length > 1 && createRouteChart(session),
    createPagedList("tile-grid", tracks, createTile, TRACK_PAGE_SIZE),
  );
}

// The selection persists while the recording changes, so that one split can include tracks of several.
function createTrackSelection(summary) {
  const selectedTracks = new Set();
  const message = createElement("span.grow", { ariaLive: "polite" });
  const showNewPerson = (personId, status) => navigate(`/people/${personId}`, {}, { status });
  const splitButton = createButton(
    "Split off…",
    () => openSplitDialog(summary.person, [...selectedTracks], showNewPerson),
    "primary",
  );
  const element = createElement("div.selection-bar.toolbar", { hidden: true }, message, splitButton);

  function setSelected(track, isSelected) {
    if (isSelected) selectedTracks.add(track);
    else selectedTracks.delete(track);
    element.hidden = !selectedTracks.size;
    splitButton.disabled = selectedTracks.size === summary.track_count;
    message.textContent = splitButton.disabled
      ? "At least one sighting must remain with this person."
      : `${formatCount(selectedTracks.size, "sighting")} selected`;
  }

  function createTile(track) {
    const checkbox = createElement("input", {
      type: "checkbox",
      checked: selectedTracks.has(track),
      hidden: summary.track_count < 2,
    });
    checkbox.onchange = () => setSelected(track, checkbox.checked);
    const label = createElement("label", checkbox, createTrackContent(track, formatTimeOfDay));
    return createElement(
      "div.tile",
      label,
      createButton(formatCount(track.entry_count, "image"), () => openTrackDialog(track), "link"),
    );
  }

  return { element, createTile };
}

export function createPersonView(personId) {
  const title = formatPerson(personId);
  const heading = createElement("h1", { tabIndex: -1 }, title);
  const header = createElement("div.person-header", heading);
  const routeHeader = createElement("div.toolbar");
  const sessions = createElement("div");
  const element = createElement("div.stack", header, routeHeader, sessions);
  let tracksByRecording = null;
  let selection = null;

  async function loadPerson(recordingKey, signal) {
    const { summary, tracks } = await getJson(`people/${personId}`, {}, signal);
    summary.entry_id = selectEntryId(tracks.toSorted((left, right) => right.entry_count - left.entry_count)[0]);
    tracksByRecording = Map.groupBy(tracks, getRecordingKey);
    selection = createTrackSelection(summary);
    const hadFocus = document.activeElement === heading;
    setChildren(header, createHeader(heading, summary));
    if (hadFocus) heading.focus({ preventScroll: true });

    const isTimed = summary.start !== null;
    const routeHeading = createElement("h2", { tabIndex: -1 }, isTimed ? "Route" : "Sightings");
    routeHeading.dataset.results = "";
    const hints = [
      isTimed && "Times are on corrected clocks.",
      tracks.length > 1 && "Select sightings of someone else to split them off.",
    ];
    const recordings = [...tracksByRecording.values()].map(([track]) => track);
    const select = createRecordingSelect(recordings, recordingKey, (recording) =>
      navigate(`/people/${personId}`, { recording }),
    );
    const recordingName = tracks[0].recording && createElement("span.badge", formatRecording(tracks[0]));
    const hint = createElement("span.muted.grow", hints.filter(Boolean).join(" "));
    setChildren(routeHeader, routeHeading, hint, select ?? recordingName);
    element.append(selection.element);
  }

  async function update({ recording }, signal) {
    try {
      if (!tracksByRecording) await loadPerson(recording, signal);
    } catch (error) {
      if (error.status !== 404) throw error;
      setChildren(
        sessions,
        createEmptyState(
          "This person is not in the gallery",
          "They may have been erased, or merged into another person.",
        ),
      );
      return;
    }
    const recordingKey = tracksByRecording.has(recording) ? recording : tracksByRecording.keys().next().value;
    for (const select of routeHeader.querySelectorAll("select")) select.value = recordingKey;
    const createItem = (session) => createSession(session, selection.createTile);
    setChildren(
      sessions,
      createPagedList("stack", splitIntoSessions(tracksByRecording.get(recordingKey)), createItem, SESSION_PAGE_SIZE),
    );
  }

  return { title, element, update };
}
