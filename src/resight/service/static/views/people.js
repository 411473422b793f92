// The people view: everyone who passes the filters, latest first.
import { getJson } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { createUrl, navigate } from "../lib/router.js";
import { getTimeRange } from "../lib/summary.js";
import { formatCount } from "../lib/text.js";
import { createPersonCard } from "../components/cards.js";
import {
  createCameraField,
  createFilterForm,
  createRecordingField,
  createTimeField,
  describeTimeRange,
  findRecording,
} from "../components/filters.js";
import { createEmptyState } from "../components/lists.js";

const PAGE_SIZE = 48;

function createPagination(parameters, offset, total) {
  const createLink = (label, linkOffset) => {
    return createElement(
      "a.button",
      { href: createUrl("/people", { ...parameters, offset: linkOffset || "" }) },
      label,
    );
  };
  return createElement(
    "nav.pagination",
    { ariaLabel: "Pages", hidden: total <= PAGE_SIZE && !offset },
    offset > 0 && createLink("Previous", Math.max(0, offset - PAGE_SIZE)),
    createElement("span.muted", `Page ${Math.floor(offset / PAGE_SIZE) + 1} of ${Math.ceil(total / PAGE_SIZE)}`),
    offset + PAGE_SIZE < total && createLink("Next", offset + PAGE_SIZE),
  );
}

export function createPeopleView() {
  const fields = [
    createCameraField("in_cameras", "Any camera"),
    createRecordingField("Any recording"),
    createTimeField("after"),
    createTimeField("before"),
  ];
  const form = createFilterForm("filter-bar panel", fields, (values) => navigate("/people", values));
  const countHeading = createElement("h2", { id: "count", tabIndex: -1, ariaLive: "polite" });
  countHeading.dataset.results = "";
  const clearLink = createElement("a", { href: createUrl("/people") }, "Clear the filters");
  const results = createElement("div.results.stack");
  const element = createElement(
    "div.stack",
    createElement("h1", { tabIndex: -1 }, "People"),
    form.element,
    createElement("div.toolbar", countHeading, clearLink),
    results,
  );
  let displayedOffset = null;

  async function update(parameters, signal) {
    form.setValues(parameters);
    const { in_cameras, after, before, recording } = parameters;
    const isFiltered = Boolean(in_cameras || after || before || recording);
    clearLink.hidden = !isFiltered;
    const query = {
      in_cameras,
      after,
      before,
      ...findRecording(recording),
      offset: parameters.offset,
      limit: PAGE_SIZE,
    };
    const { people, total, offset } = await getJson("people", query, signal).catch((error) => {
      // The previous list must not appear to pass the new filters.
      if (!signal.aborted) for (const container of [countHeading, results]) container.replaceChildren();
      throw error;
    });
    countHeading.textContent = `${formatCount(total, "person")}${total > 1 && getTimeRange() ? ", latest first" : ""}`;
    const emptyState = isFiltered
      ? createEmptyState("No sightings pass the filters", describeTimeRange())
      : createEmptyState("The gallery has no people", "They appear here when images are indexed.");
    const cards = people.map((person) => createElement("li", createPersonCard(person)));
    setChildren(
      results,
      total ? [createElement("ul.card-grid", cards), createPagination(parameters, offset, total)] : emptyState,
    );
    if (displayedOffset !== null && offset !== displayedOffset) countHeading.focus();
    displayedOffset = offset;
  }

  return { title: "People", element, update };
}
