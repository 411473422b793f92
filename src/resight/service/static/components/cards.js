// The cards of a person and of a track.
import { createElement } from "../lib/dom.js";
import { createUrl } from "../lib/router.js";
import { formatCamera, formatCount, formatPerson } from "../lib/text.js";
import { formatTime, formatTimeRange, hasDate } from "../lib/time.js";
import { createPagedList } from "./lists.js";
import { createThumbnail } from "./thumbnail.js";

const MAX_LISTED_CAMERAS = 4;
const TRACK_PAGE_SIZE = 48;

// Each name is an inline block, so that a line breaks between names before it breaks within one.
function createCameraList(cameras) {
  const names = cameras.slice(0, MAX_LISTED_CAMERAS).map(formatCamera);
  if (cameras.length > MAX_LISTED_CAMERAS) names.push(`${cameras.length - MAX_LISTED_CAMERAS} more`);
  const items = names.map((name, index) => [createElement("span", name, index < names.length - 1 && ","), " "]);
  return createElement("span.camera-list.muted", items);
}

/** Return the time range of a person. Elapsed times of several recordings are not comparable, so count those. */
export function formatPersonTimes({ sites, recordings, start, end }) {
  if (hasDate(start)) return formatTimeRange(start, end);
  if (sites.length > 1) return formatCount(sites.length, "site");
  if (recordings.length > 1) return formatCount(recordings.length, "recording");
  return start === null ? "" : formatTimeRange(start, end);
}

export function createPersonUrl(personId, parameters) {
  return createUrl(`/people/${personId}`, parameters);
}

/** Return the thumbnail and the description of a person. `badge` is shown beside the name. */
export function createPersonContent(person, badge = null) {
  const description = createElement(
    "span.description",
    createElement("span.title", createElement("strong", formatPerson(person.person)), badge),
    createElement("span", formatPersonTimes(person)),
    createCameraList(person.cameras),
    createElement("span.muted", formatCount(person.track_count, "sighting")),
  );
  return [createThumbnail(person.entry_id), description];
}

export function createPersonCard(person, badge) {
  const content = createPersonContent(person, badge);
  if (person.person === null) return createElement("div.person-card", content);
  return createElement("a.person-card", { href: createPersonUrl(person.person) }, content);
}

/** Return the id of a track's middle entry, as its first often shows a person who is partly outside the frame. */
export function selectEntryId({ entries, entry_id: defaultId }) {
  return entries ? entries[Math.floor(entries.length / 2)].id : defaultId;
}

/** Return the thumbnail, the camera and the start time of a track. */
export function createTrackContent(track, formatStart = formatTime) {
  return [
    createThumbnail(selectEntryId(track)),
    createElement("strong", formatCamera(track.camera)),
    track.start !== null && createElement("span", formatStart(track.start)),
  ];
}

export function createTrackList(tracks, pageSize = TRACK_PAGE_SIZE, formatStart = formatTime) {
  const createTile = (track) => createElement("div.tile", createTrackContent(track, formatStart));
  return createPagedList("tile-grid", tracks, createTile, pageSize);
}
