// The dialogs that change the gallery. Each shows what it will change before it asks for confirmation.
import { getJson, postForm, postJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { navigate } from "../lib/router.js";
import { formatCount, formatPerson } from "../lib/text.js";
import { clearImages } from "../lib/query_images.js";
import { createPersonContent, createTrackList } from "./cards.js";
import { openDialog } from "./dialog.js";
import { createPagedList } from "./lists.js";
import { createThumbnail } from "./thumbnail.js";

const PAGE_SIZE = 48;
const CANDIDATE_COUNT = 6;

async function previewMerge(dialog, personIds, onMerged) {
  const people = await Promise.all(personIds.map((personId) => getJson(`people/${personId}`)));
  const sections = people.map(({ summary, tracks }) => [
    createElement("h3", `${formatPerson(summary.person)}: ${formatCount(summary.track_count, "sighting")}`),
    createTrackList(tracks, 7),
  ]);
  const explanation = createElement(
    "p",
    `All of these sightings will belong to ${formatPerson(Math.min(...personIds))}.`,
  );
  dialog.setContent([explanation, sections], {
    label: "Merge",
    async run() {
      const { person } = await postJson("merge", { people: personIds });
      onMerged(person, `Merged ${personIds.map(formatPerson).join(" and ")} into ${formatPerson(person)}.`);
    },
  });
}

/** Confirm the merge of `personIds`, then call `onMerged(personId, status)`. */
export function openMergeDialog(personIds, onMerged) {
  const dialog = openDialog("Merge people");
  dialog.runOperation(() => previewMerge(dialog, personIds, onMerged));
}

/** Select a person by similarity or by number, and merge them with `person`. */
export function openMergeCandidatesDialog(person) {
  const dialog = openDialog(`Merge ${formatPerson(person.person)} with another person`);
  const showMergedPerson = (personId, status) => navigate(`/people/${personId}`, {}, { status, replace: true });
  const selectPerson = (personId) => {
    dialog.runOperation(async () => {
      if (personId === person.person) throw new Error("“Person number” must be the number of another person.");
      await previewMerge(dialog, [person.person, personId], showMergedPerson);
    });
  };
  const createCandidate = (candidate) => {
    const onclick = () => selectPerson(candidate.person);
    return createElement("button.person-card", { type: "button", onclick }, createPersonContent(candidate));
  };
  const numberInput = createElement("input", { type: "number", min: 1, required: true });
  const form = createElement(
    "form.toolbar",
    createElement("label.inline", "Person number", numberInput),
    createElement("button.secondary", "Compare"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    selectPerson(numberInput.valueAsNumber);
  };
  dialog.runOperation(async () => {
    const { people } = await postForm("search", {
      entries: person.entry_id,
      group_by_person: true,
      top: CANDIDATE_COUNT + 1,
    });
    const candidates = people[0].filter((candidate) => ![null, person.person].includes(candidate.person));
    const list = createPagedList("card-grid", candidates.slice(0, CANDIDATE_COUNT), createCandidate, CANDIDATE_COUNT);
    dialog.setContent([form, createElement("h3", "Most similar people"), list]);
  });
}

/** Confirm that `tracks` of `personId` become a new person, then call `onSplit(newPersonId, status)`. */
export function openSplitDialog(personId, tracks, onSplit) {
  const dialog = openDialog(`Split ${formatPerson(personId)}`);
  const sightings = formatCount(tracks.length, "sighting");
  dialog.setContent([createElement("p", `${sightings} will move to a new person.`), createTrackList(tracks)], {
    label: "Split",
    async run() {
      const { person } = await postJson("split", { person: personId, tracks: tracks.map(({ track }) => track) });
      onSplit(person, `Moved ${sightings} from ${formatPerson(personId)} to ${formatPerson(person)}.`);
    },
  });
}

/** Confirm that all tracks of `personId` are correct, then call `onConfirmed(personId, status)`. */
export function openConfirmDialog(personId, onConfirmed) {
  const dialog = openDialog(`Confirm ${formatPerson(personId)}`);
  dialog.runOperation(async () => {
    const { tracks } = await getJson(`people/${personId}`);
    const explanation = createElement(
      "p",
      "Confirm if all of these sightings show one person. They will stay together.",
    );
    dialog.setContent([explanation, createTrackList(tracks)], {
      label: "Confirm",
      async run() {
        await postJson("confirm", { person: personId });
        onConfirmed(personId, `Confirmed ${formatPerson(personId)}.`);
      },
    });
  });
}

export function openEraseDialog(personId) {
  const dialog = openDialog(`Erase ${formatPerson(personId)}`);

  async function showPreview() {
    const { ids, paths } = await postJson("forget", { person: personId, dry_run: true });
    const images = formatCount(ids.length, "image");
    const content = [
      createElement(
        "p",
        `This permanently erases ${images} from the gallery, and cannot be undone. The original files are not deleted.`,
      ),
      createPagedList("thumbnail-grid", ids, createThumbnail, PAGE_SIZE),
      createElement(
        "details",
        createElement("summary", "Original files"),
        createPagedList("paths", paths, String, PAGE_SIZE),
      ),
    ];
    dialog.setContent(content, { label: `Erase ${images}`, className: "danger", run: () => erasePerson(ids.length) });
  }

  async function erasePerson(previewedCount) {
    const { erased } = await postJson("forget", { person: personId, expected_count: previewedCount });
    if (!erased) {
      await showPreview();
      throw new Error("This person's images have changed, so nothing was erased. Check them again.");
    }
    clearImages();
    navigate(
      "/people",
      {},
      { replace: true, status: `Erased ${formatPerson(personId)}: ${formatCount(erased, "image")}.` },
    );
  }

  dialog.runOperation(showPreview);
}
