// The outcome of a search: the verdict, then the people.
import { getJson } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { formatCount, formatPerson, formatProbability, formatRecording, getRecordingKey } from "../lib/text.js";
import { formatTimeOfDay, formatTimeRange } from "../lib/time.js";
import { createPersonCard, createPersonUrl, createTrackList } from "../components/cards.js";
import { describeTimeRange } from "../components/filters.js";
import { createRouteChart, splitIntoSessions } from "../components/route_chart.js";

const PREVIEW_TRACK_COUNT = 6;

// Returns the verdict's class name, heading and explanation.
function describeVerdict(result, isFiltered) {
  const [people] = result.people;
  const matches = people.filter((person) => person.match);
  if (!people.length && isFiltered) {
    return ["warning", "No sightings pass the filters", `Nobody was compared with the query. ${describeTimeRange()}`];
  }
  if (!people.length) return ["warning", "Nobody to compare with", "The gallery has no other images."];
  if (result.verdicts[0] === "uncalibrated") {
    return ["warning", "Cannot decide", "Compare the query with the closest people below."];
  }
  const evidence = result.with_time ? "appearance and transition times" : "appearance";
  const rate = result.calibrated ? `, at a false match rate of ${formatProbability(result.false_match_rate)}` : "";
  const explanation = `By ${evidence}${rate}. A match needs a score of ${result.threshold.toFixed(2)}.`;
  if (!matches.length) return ["no-match", isFiltered ? "No match within the filters" : "No match", explanation];
  const heading =
    matches.length === 1
      ? `Match: ${formatPerson(matches[0].person)}`
      : `${formatCount(matches.length, "person")} match`;
  return ["match", heading, explanation];
}

export function createVerdict(result, preview, isFiltered) {
  const [className, heading, explanation] = describeVerdict(result, isFiltered);
  const headingElement = createElement("h2", { id: "verdict", tabIndex: -1 }, heading);
  headingElement.dataset.results = "";
  const notes = result.notes.map((note) => createElement("p.note", note));
  return createElement(
    `div.verdict.${className}`,
    preview,
    createElement("div", headingElement, createElement("p", explanation), notes),
  );
}

function createResultCard(person) {
  const badge = createElement(person.match ? "span.badge.match" : "span.badge", `Score ${person.score.toFixed(2)}`);
  return createPersonCard(person, badge);
}

function createResultSection(heading, people) {
  const cards = people.map((person) => createElement("li", createResultCard(person)));
  return (
    people.length > 0 &&
    createElement("section.stack", createElement("h3", heading), createElement("ul.card-grid", cards))
  );
}

// Shows the session that contains the entry that is most similar to the query.
async function showRoute(container, hit, signal) {
  const { summary, tracks } = await getJson(`people/${hit.person}`, {}, signal);
  const recordingKey = getRecordingKey(hit);
  const sessions = splitIntoSessions(tracks.filter((track) => getRecordingKey(track) === recordingKey));
  const session = sessions.find((candidate) => candidate.tracks.some(({ track }) => track === hit.track));
  const isTimed = session.start !== null;
  const href = createPersonUrl(hit.person, { recording: recordingKey });
  const subtitle = [hit.recording && formatRecording(hit), isTimed && formatTimeRange(session.start, session.end)]
    .filter(Boolean)
    .join(", ");
  const header = createElement(
    "div.toolbar",
    createElement("h3", isTimed ? "Route" : "Sightings"),
    createElement("span.muted.grow", subtitle),
    createElement("a", { href }, summary.track_count > 1 ? `All ${summary.track_count} sightings` : "Open"),
  );
  setChildren(
    container,
    header,
    isTimed && createRouteChart(session),
    createTrackList(session.tracks, PREVIEW_TRACK_COUNT, formatTimeOfDay),
  );
  container.hidden = false;
}

function createBestMatch(person, hit, signal) {
  const route = createElement("div.stack", { hidden: true });
  // The route supplements the result. If its request fails, the person's view reports the cause.
  if (person.person !== null) showRoute(route, hit, signal).catch(() => route.remove());
  return createElement("section.best-match.panel", { ariaLabel: "Best match" }, createResultCard(person), route);
}

export function createResults(result, signal) {
  const [people] = result.people;
  const [bestMatch, ...otherMatches] = people.filter((person) => person.match);
  return [
    bestMatch && createBestMatch(bestMatch, result.results[0][0], signal),
    createResultSection("Other matches", otherMatches),
    createResultSection(
      bestMatch ? "Closest people who do not match" : "Closest people",
      people.filter((person) => !person.match),
    ),
  ];
}
