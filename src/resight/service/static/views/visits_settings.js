// The settings of the visit statistics: the two timeouts and the cameras' clock offsets.
import { FIELD_LABELS } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { getSummary, getTimeRange } from "../lib/summary.js";
import { formatCamera } from "../lib/text.js";

const DEFAULT_TIMEOUTS = { visit_timeout: 60, session_timeout: 1800 };

function createNumberInput(placeholder, properties = {}) {
  return createElement("input", { type: "number", step: "any", placeholder, ...properties });
}

/** Create the form, which calls `onApply` with its URL parameters. */
export function createVisitSettings(onApply) {
  const timeoutInputs = Object.entries(DEFAULT_TIMEOUTS).map(([name, seconds]) =>
    createNumberInput(seconds, { name, min: 0 }),
  );
  const offsetInputs = new Map(getSummary().cameras.map((camera) => [camera, createNumberInput(0)]));
  const createFieldset = (legend, labels) =>
    createElement("fieldset", createElement("legend", legend), createElement("div.filter-bar", labels));
  const form = createElement(
    "form.stack",
    createFieldset(
      "Timeouts, in seconds",
      timeoutInputs.map((input) => createElement("label", FIELD_LABELS[input.name], input)),
    ),
    createFieldset(
      `${FIELD_LABELS.clock_offsets}: the seconds by which a camera's clock is ahead`,
      [...offsetInputs].map(([camera, input]) => createElement("label", formatCamera(camera), input)),
    ),
    createElement("div", createElement("button.primary", "Apply")),
  );
  const summary = createElement("summary", "Settings");

  form.onsubmit = (event) => {
    event.preventDefault();
    const offsets = [...offsetInputs]
      .map(([camera, input]) => [camera, input.valueAsNumber])
      .filter(([, seconds]) => seconds);
    const clockOffsets = offsets.length ? JSON.stringify(Object.fromEntries(offsets)) : "";
    onApply({ ...Object.fromEntries(new FormData(form)), clock_offsets: clockOffsets });
  };

  function setValues(parameters) {
    const offsets = new Map(Object.entries(JSON.parse(parameters.clock_offsets ?? "{}") ?? {}));
    for (const input of timeoutInputs) input.value = parameters[input.name] ?? "";
    for (const [camera, input] of offsetInputs) input.value = offsets.get(camera) ?? "";
    const settingCount = offsets.size + timeoutInputs.filter((input) => input.value).length;
    summary.textContent = settingCount ? `Settings (${settingCount} set)` : "Settings";
  }

  return { element: createElement("details.panel", { hidden: !getTimeRange() }, summary, form), setValues };
}
