// A person's route: one lane per camera, one bar per track, and a line for each transition.
import { createElement, createSvgElement, formatPercentage } from "../lib/dom.js";
import { formatCamera } from "../lib/text.js";
import { formatTimeOfDay, formatTimeRange } from "../lib/time.js";

const SESSION_TIMEOUT_SECONDS = 1800; // the default of `resight visits`

/**
 * Split the tracks of one recording at each long absence, which would compress a shared time axis.
 * @returns {{start: ?number, end: ?number, tracks: Object[]}[]} Sessions in time order, then any tracks with no time.
 */
export function splitIntoSessions(tracks) {
  const sessions = [];
  const timedTracks = tracks.filter((track) => track.start !== null);
  for (const track of timedTracks.toSorted((left, right) => left.start - right.start)) {
    if (!sessions.length || track.start - sessions.at(-1).end > SESSION_TIMEOUT_SECONDS) {
      sessions.push({ start: track.start, end: track.end, tracks: [] });
    }
    const session = sessions.at(-1);
    session.end = Math.max(session.end, track.end);
    session.tracks.push(track);
  }
  const untimedTracks = tracks.filter((track) => track.start === null);
  if (untimedTracks.length) sessions.push({ start: null, end: null, tracks: untimedTracks });
  return sessions;
}

// Returns the pairs of consecutive tracks between which no camera saw the person.
function findTransitions(tracks) {
  const transitions = [];
  let latestTrack = tracks[0];
  for (const track of tracks.slice(1)) {
    if (track.start >= latestTrack.end) transitions.push([latestTrack, track]);
    if (track.end >= latestTrack.end) latestTrack = track;
  }
  return transitions;
}

export function createTimeAxis(start, end, formatLabel = formatTimeOfDay) {
  const times = end - start < 2 ? [start] : [start, (start + end) / 2, end];
  return createElement(
    "div.axis",
    times.map((time) => createElement("span", formatLabel(time))),
  );
}

export function createRouteChart({ start, end, tracks }) {
  const cameras = [...new Set(tracks.map((track) => track.camera))];
  const getX = (time) => formatPercentage(end > start ? (time - start) / (end - start) : 0.5);
  const getY = (camera) => formatPercentage((cameras.indexOf(camera) + 0.5) / cameras.length);
  const createLine = (className, startTime, startCamera, endTime, endCamera, ...children) => {
    const coordinates = { x1: getX(startTime), y1: getY(startCamera), x2: getX(endTime), y2: getY(endCamera) };
    return createSvgElement("line", { class: className, ...coordinates }, children);
  };
  const lanes = cameras.map((camera) => {
    return createSvgElement("line", { class: "lane", x1: 0, x2: "100%", y1: getY(camera), y2: getY(camera) });
  });
  const transitions = findTransitions(tracks).map(([source, target]) => {
    return createLine("transition", source.end, source.camera, target.start, target.camera);
  });
  const bars = tracks.map((track) => {
    const tooltip = createSvgElement(
      "title",
      {},
      `${formatCamera(track.camera)}, ${formatTimeRange(track.start, track.end)}`,
    );
    return createLine("bar", track.start, track.camera, track.end, track.camera, tooltip);
  });
  return createElement(
    "div.route-chart",
    { role: "img", ariaLabel: `Route through ${cameras.map(formatCamera).join(", ")}` },
    createElement(
      "div.lane-labels",
      cameras.map((camera) => createElement("span", formatCamera(camera))),
    ),
    createElement("div.plot", createSvgElement("svg", {}, lanes, transitions, bars)),
    createTimeAxis(start, end),
  );
}
