// The review view: the least confident links, and the pairs of people that are most likely one person.
import { getJson } from "../lib/api.js";
import { createButton, createElement, setChildren } from "../lib/dom.js";
import { navigate } from "../lib/router.js";
import { formatPerson, formatProbability } from "../lib/text.js";
import { createPersonCard, createPersonUrl, createTrackContent, createTrackList } from "../components/cards.js";
import { openConfirmDialog, openMergeDialog, openSplitDialog } from "../components/corrections.js";
import { createEmptyState, createPagedList } from "../components/lists.js";

const ITEM_LIMIT = 100;
const PAGE_SIZE = 5;
const COMPARED_TRACK_COUNT = 4;

function refreshView(personId, status) {
  navigate("/review", {}, { status });
}

async function showOtherTracks(container, uncertainTrack, signal) {
  const { tracks } = await getJson(`people/${uncertainTrack.person}`, {}, signal);
  const otherTracks = tracks.filter(({ track }) => track !== uncertainTrack.track);
  container.append(
    createTrackList(
      otherTracks.toSorted((left, right) => right.confidence - left.confidence),
      COMPARED_TRACK_COUNT,
    ),
  );
}

function createUncertainLink(track, signal) {
  const otherTracks = createElement("div", createElement("span.muted", "Their other sightings"));
  showOtherTracks(otherTracks, track, signal).catch((error) =>
    otherTracks.append(createElement("p.error", error.message)),
  );
  const header = createElement(
    "div.toolbar",
    createElement(
      "h3",
      "Is this ",
      createElement("a", { href: createPersonUrl(track.person) }, formatPerson(track.person)),
      "?",
    ),
    createElement(
      "span.grow",
      createElement("span.badge.warning", `Confidence ${formatProbability(track.confidence)}`),
    ),
    createElement(
      "div.toolbar",
      createButton("Confirm…", () => openConfirmDialog(track.person, refreshView)),
      createButton("Split off…", () => openSplitDialog(track.person, [track], refreshView)),
    ),
  );
  const uncertainTrack = createElement(
    "div",
    createElement("span.muted", "This sighting"),
    createElement("div.tile", createTrackContent(track)),
  );
  return createElement("article.panel.stack", header, createElement("div.comparison", uncertainTrack, otherTracks));
}

function createMissedMerge({ person_a: firstPerson, person_b: secondPerson, probability }) {
  const header = createElement(
    "div.toolbar",
    createElement("h3", "One person?"),
    createElement("span.grow", createElement("span.badge.warning", `Probability ${formatProbability(probability)}`)),
    createButton("Compare and merge…", () => openMergeDialog([firstPerson.person, secondPerson.person], refreshView)),
  );
  return createElement(
    "article.panel.stack",
    header,
    createElement("div.pair", createPersonCard(firstPerson), createPersonCard(secondPerson)),
  );
}

function createColumn(heading, explanation, items, createItem) {
  return createElement(
    "section.stack",
    createElement("div", createElement("h2", heading), createElement("p.muted", explanation)),
    items.length ? createPagedList("stack", items, createItem, PAGE_SIZE) : createEmptyState("Nothing to review", ""),
  );
}

export function createReviewView() {
  const heading = createElement("h1", { tabIndex: -1 }, "Review");
  heading.dataset.results = "";
  const columns = createElement("div.review-columns");

  async function update(parameters, signal) {
    const review = await getJson("review", { limit: ITEM_LIMIT }, signal);
    setChildren(
      columns,
      createColumn(
        "Least confident links",
        "Confirm a correct link, or split off a sighting of someone else.",
        review.uncertain_tracks,
        (track) => createUncertainLink(track, signal),
      ),
      createColumn(
        "Possible duplicates",
        "Merge two records that show the same person.",
        review.missed_merges,
        createMissedMerge,
      ),
    );
  }

  return { title: "Review", element: createElement("div.stack", heading, columns), update };
}
