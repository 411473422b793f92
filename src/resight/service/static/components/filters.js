// Form fields for cameras, recordings and times. URL parameters hold times as seconds, so they are zone-independent.
import { FIELD_LABELS } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { getSummary, getTimeRange } from "../lib/summary.js";
import { formatCamera, formatRecording, getRecordingKey } from "../lib/text.js";
import { formatTime, formatTimeRange, parseTime } from "../lib/time.js";

/** An invalid value in the input named `inputName`. `predicate` completes a sentence that starts with its label. */
class FieldError extends Error {
  constructor(inputName, predicate) {
    super(`“${FIELD_LABELS[inputName]}” ${predicate}`);
    this.inputName = inputName;
  }
}

export function createSelectField(name, options) {
  const select = createElement(
    "select",
    { name },
    options.map(([value, label]) => new Option(label, value)),
  );
  return createElement("label", { hidden: options.length < 2 }, FIELD_LABELS[name], select);
}

export function createCameraField(name, emptyLabel) {
  const options = getSummary().cameras.map((camera) => [camera, formatCamera(camera)]);
  return createSelectField(name, [["", emptyLabel], ...options]);
}

export function createRecordingField(emptyLabel) {
  const { recordings } = getSummary();
  const options = recordings.map((recording) => [getRecordingKey(recording), formatRecording(recording)]);
  return createSelectField("recording", [["", emptyLabel], ...(options.length > 1 ? options : [])]);
}

export function createTimeField(name) {
  const input = createElement("input", { name, autocomplete: "off", spellcheck: false });
  input.dataset.time = "";
  return createElement("label", { hidden: !getTimeRange() }, FIELD_LABELS[name], input);
}

/** Return the request fields that select the recording with this key, or none if there is no key. */
export function findRecording(recordingKey) {
  if (!recordingKey) return {};
  const match = getSummary().recordings.find((item) => getRecordingKey(item) === recordingKey);
  if (!match) throw new FieldError("recording", "is not in the gallery. Select another.");
  return { site: match.site, recording: match.recording ?? "" };
}

export function describeTimeRange() {
  const range = getTimeRange();
  return range ? `The recordings cover ${formatTimeRange(range.start, range.end)}.` : "";
}

function readTimeInput(input, range, referenceTime) {
  if (!input.value.trim()) return "";
  try {
    return parseTime(input.value, range, referenceTime);
  } catch (error) {
    throw new FieldError(input.name, error.message);
  }
}

function readForm(form) {
  const values = Object.fromEntries(new FormData(form));
  const selectedRecordings = getSummary().recordings.filter((item) => getRecordingKey(item) === values.recording);
  const range = getTimeRange(selectedRecordings) ?? getTimeRange();
  for (const input of form.querySelectorAll("[data-time]")) {
    const referenceTime = input.name === "before" && values.after !== "" ? values.after : null;
    values[input.name] = readTimeInput(input, range, referenceTime);
  }
  if (values.after !== "" && values.before !== "" && values.after >= values.before) {
    throw new FieldError("before", `must be later than “${FIELD_LABELS.after}”.`);
  }
  return values;
}

/**
 * Create a form that has the inputs "after" and "before", and calls `onApply` with its values if they are valid.
 * @returns {{element: HTMLFormElement, setValues: function(Object)}} `setValues` shows a view's URL parameters.
 */
export function createFilterForm(className, fields, onApply) {
  const errorElement = createElement("p.error", { role: "alert" });
  const form = createElement("form", { className }, fields, errorElement, createElement("button.primary", "Apply"));

  function showError(error) {
    errorElement.textContent = error?.message ?? "";
    for (const input of form.querySelectorAll("[name]")) input.ariaInvalid = input.name === error?.inputName;
    if (error) form.elements[error.inputName].focus();
  }

  function setValues(parameters) {
    showError(null);
    const range = getTimeRange();
    for (const input of form.querySelectorAll("[name]")) {
      const value = parameters[input.name] ?? "";
      if ("time" in input.dataset) {
        input.value = value !== "" && Math.abs(value) < 1e11 ? formatTime(Number(value)) : value;
        input.placeholder = range ? `e.g. ${formatTime(input.name === "before" ? range.end : range.start)}` : "";
        continue;
      }
      // A link can name a value that is not listed, and the form must show each filter that applies.
      if (![...input.options].some((option) => option.value === value)) input.add(new Option(value, value));
      input.value = value;
    }
  }

  form.onchange = (event) => {
    if (event.target instanceof HTMLSelectElement) form.requestSubmit();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    try {
      onApply(readForm(form));
    } catch (error) {
      if (!(error instanceof FieldError)) throw error;
      showError(error);
    }
  };
  return { element: form, setValues };
}

/** Return a select for the recording that a view shows, or null if `recordings` has only one. */
export function createRecordingSelect(recordings, selectedKey, onSelect) {
  if (recordings.length < 2) return null;
  const options = recordings.map((recording) => new Option(formatRecording(recording), getRecordingKey(recording)));
  const select = createElement("select", { onchange: () => onSelect(select.value) }, options);
  select.value = selectedKey;
  return createElement("label.inline", FIELD_LABELS.recording, select);
}
