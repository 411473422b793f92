// The search view. Its URL has the query (`image` and `box`, or `entry`), the query's metadata and the filters.
import { postForm } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { navigate } from "../lib/router.js";
import { getTimeRange } from "../lib/summary.js";
import {
  createCameraField,
  createFilterForm,
  createRecordingField,
  createSelectField,
  createTimeField,
  findRecording,
} from "../components/filters.js";
import { createEmptyState } from "../components/lists.js";
import { createQueryPanel } from "./search_query.js";
import { createResults, createVerdict } from "./search_results.js";

const RESULT_COUNT = 12;
const FILTER_NAMES = ["in_cameras", "after", "before"];
const FALSE_MATCH_RATES = [
  ["0.01", "1% (strict)"],
  ["", "5%"],
  ["0.2", "20% (lenient)"],
];

function createOptionFields() {
  const filters = createElement(
    "fieldset",
    createElement("legend", "Show only people seen"),
    createCameraField("in_cameras", "Any camera"),
    createTimeField("after"),
    createTimeField("before"),
  );
  const metadata = createElement(
    "fieldset",
    { hidden: !getTimeRange() },
    createElement("legend", "Source of this image"),
    createElement("p.muted", "With both its camera and that camera's time, the score also uses transition times."),
    createCameraField("camera", "Unknown camera"),
    createTimeField("time"),
    createRecordingField("Unknown"),
  );
  return [filters, metadata, createSelectField("false_match_rate", FALSE_MATCH_RATES)];
}

function sendSearch(query, parameters, signal) {
  const { camera, time, in_cameras, after, before, false_match_rate } = parameters;
  const options = { camera, time, in_cameras, after, before, false_match_rate, ...findRecording(parameters.recording) };
  return postForm(
    "search",
    { ...query.fields, ...options, top: RESULT_COUNT, group_by_person: true, corrected_clocks: true },
    signal,
  );
}

export function createSearchView() {
  let currentParameters = {};
  let displayedQueryKey = null;

  // Another box in the same frame has the same camera and time, so the options are kept.
  const queryPanel = createQueryPanel((query) => navigate("/search", { ...currentParameters, ...query }));
  const form = createFilterForm("stack", createOptionFields(), (values) =>
    navigate("/search", { ...currentParameters, ...values }),
  );
  const optionsSummary = createElement("summary");
  const options = createElement(
    "details.options.panel",
    { open: matchMedia("(width > 52rem)").matches },
    optionsSummary,
    form.element,
  );
  const verdict = createElement("div.verdict-container", { ariaLive: "polite" });
  const results = createElement("div.results.stack");
  const element = createElement(
    "div.search",
    createElement("h1.visually-hidden", { tabIndex: -1 }, "Search"),
    queryPanel.element,
    createElement("div.outcome", verdict, results),
    options,
  );

  function showInstructions(hasFrame) {
    const instructions = hasFrame
      ? createEmptyState("Select a person in the frame", "The search starts when you have selected one.")
      : createEmptyState(
          "Find a person",
          "Choose an image to see whether that person is in the gallery, and where they went.",
        );
    setChildren(verdict, instructions);
    results.replaceChildren();
  }

  async function showOutcome(parameters, signal) {
    const query = await queryPanel.update(parameters, signal);
    options.hidden = !query;
    const queryKey = JSON.stringify([parameters.image, parameters.box, parameters.entry]);
    const isNewQuery = queryKey !== displayedQueryKey;
    displayedQueryKey = queryKey;
    if (!query) return showInstructions(Boolean(parameters.image));

    if (isNewQuery) {
      setChildren(verdict, createElement("div.verdict", query.preview, createElement("h2", "Searching…")));
      results.replaceChildren();
    }
    const result = await sendSearch(query, parameters, signal);
    setChildren(
      verdict,
      createVerdict(
        result,
        query.preview,
        FILTER_NAMES.some((name) => parameters[name]),
      ),
    );
    setChildren(results, createResults(result, signal));
    if (isNewQuery) verdict.querySelector("h2").focus();
  }

  async function update(parameters, signal) {
    currentParameters = parameters;
    form.setValues(parameters);
    const optionCount = [...new FormData(form.element).values()].filter(Boolean).length;
    optionsSummary.textContent = optionCount ? `Filters and options (${optionCount} set)` : "Filters and options";
    try {
      await showOutcome(parameters, signal);
    } catch (error) {
      // The previous outcome must not appear to answer the new query.
      if (!signal.aborted) for (const container of [verdict, results]) container.replaceChildren();
      throw error;
    }
  }

  return { title: "Search", element, update };
}
