// The visits view: totals, occupancy over time, cameras, routes and days.
import { getJson } from "../lib/api.js";
import { createElement, createSvgElement, formatPercentage, setChildren } from "../lib/dom.js";
import { navigate } from "../lib/router.js";
import { formatCamera, formatCount, getRecordingKey } from "../lib/text.js";
import { formatDuration, formatTime } from "../lib/time.js";
import { createRecordingSelect } from "../components/filters.js";
import { createEmptyState, createTable } from "../components/lists.js";
import { createTimeAxis } from "../components/route_chart.js";
import { createVisitSettings } from "./visits_settings.js";

const MAX_ROUTE_COUNT = 30;

function formatNumber(value) {
  return value === null ? "–" : value.toLocaleString("en");
}

function createTotals(statistics) {
  const totals = {
    "Unique visitors": formatNumber(statistics.unique_visitors),
    "Returning visitors": formatNumber(statistics.returning_visitors),
    "Camera visits": formatNumber(statistics.visits),
    "Peak occupancy": formatNumber(statistics.peak_occupancy),
    "Median dwell time": formatDuration(statistics.visit_duration.median_s),
    "Median time on site": formatDuration(statistics.session_duration.median_s),
  };
  const items = Object.entries(totals).map(([name, value]) =>
    createElement("div.panel", createElement("dt", name), createElement("dd", value)),
  );
  return createElement("dl.totals", items);
}

function createOccupancyChart({ bin_start: start, bin_s: binSeconds, on_site: onSite, in_view: inView }) {
  const peak = Math.max(1, ...onSite);
  const createBars = (className, counts) => {
    return counts.map((count, index) => {
      const geometry = {
        x: index / counts.length,
        width: 1 / counts.length,
        y: 1 - count / peak,
        height: count / peak,
      };
      const attributes = Object.fromEntries(
        Object.entries(geometry).map(([name, value]) => [name, formatPercentage(value)]),
      );
      const tooltip = `${formatTime(start + index * binSeconds)}: ${onSite[index]} on site, ${inView[index]} in view`;
      return (
        count > 0 &&
        createSvgElement("rect", { class: className, ...attributes }, createSvgElement("title", {}, tooltip))
      );
    });
  };
  return createElement(
    "div.occupancy-chart",
    { role: "img", ariaLabel: `Occupancy over time, with a peak of ${formatCount(peak, "person")}` },
    createElement("div.scale", createElement("span", formatNumber(peak)), createElement("span", "0")),
    createElement(
      "div.plot",
      createSvgElement("svg", {}, createBars("on-site", onSite), createBars("in-view", inView)),
    ),
    createTimeAxis(start, start + onSite.length * binSeconds, formatTime),
  );
}

function createOccupancySection(recordings, recordingKey, onSelect) {
  if (!recordings.length) return null;
  const selected = recordings.find((recording) => getRecordingKey(recording) === recordingKey) ?? recordings[0];
  const header = createElement(
    "div.toolbar",
    createElement("h2.grow", "Occupancy"),
    createElement("span.legend.on-site", "On site"),
    createElement("span.legend.in-view", "In view of a camera"),
    createRecordingSelect(recordings, getRecordingKey(selected), onSelect),
  );
  return createElement("section.panel.stack", header, createOccupancyChart(selected));
}

function createTableSection(heading, columns, items) {
  return (
    items.length > 0 &&
    createElement("section.panel.stack", createElement("h2", heading), createTable(heading, columns, items))
  );
}

function createTableSections({ cameras, routes, days }) {
  const hasSeveralSites = new Set(cameras.map(({ site }) => site)).size > 1;
  const formatSite = (site) => (hasSeveralSites && site ? `${site} / ` : "");
  const cameraColumns = {
    Camera: ({ site, camera }) => formatSite(site) + formatCamera(camera),
    Visitors: (camera) => formatNumber(camera.unique_visitors),
    Visits: (camera) => formatNumber(camera.visits),
    Peak: (camera) => formatNumber(camera.peak_occupancy),
    "Median dwell": (camera) => formatDuration(camera.duration.median_s),
  };
  const routeColumns = {
    Route: ({ site, source, target }) => `${formatSite(site)}${formatCamera(source)} → ${formatCamera(target)}`,
    Visitors: (route) => formatNumber(route.unique_visitors),
    Transitions: (route) => formatNumber(route.transitions),
    "Median transit": (route) => formatDuration(route.transit.median_s),
  };
  const dayColumns = {
    Date: (day) => day.date,
    Visitors: (day) => formatNumber(day.unique_visitors),
    New: (day) => formatNumber(day.new_visitors),
  };
  return createElement(
    "div.table-sections",
    createElement(
      "div.stack",
      createTableSection("Cameras", cameraColumns, cameras),
      createTableSection("Days (UTC)", dayColumns, days),
    ),
    createTableSection(
      routes.length > MAX_ROUTE_COUNT ? `The ${MAX_ROUTE_COUNT} most used routes` : "Routes",
      routeColumns,
      routes.slice(0, MAX_ROUTE_COUNT),
    ),
  );
}

export function createVisitsView() {
  const heading = createElement("h1", { tabIndex: -1 }, "Visits");
  heading.dataset.results = "";
  const content = createElement("div.results.stack");
  let currentParameters = {};
  const updateParameters = (values) => navigate("/visits", { ...currentParameters, ...values });
  const settings = createVisitSettings(updateParameters);

  async function update(parameters, signal) {
    currentParameters = parameters;
    const { recording, visit_timeout, session_timeout, clock_offsets } = parameters;
    const statistics = await getJson("visits", { visit_timeout, session_timeout, clock_offsets }, signal);
    settings.setValues(parameters);
    if (!statistics.unique_visitors) {
      setChildren(
        content,
        createEmptyState("The gallery has no people", "Statistics appear here when images are indexed."),
      );
      return;
    }
    const hadFocus = content.querySelector("select:focus");
    const notes = statistics.notes.map((note) => createElement("p.note", note));
    const occupancy = createOccupancySection(statistics.occupancy, recording, (key) =>
      updateParameters({ recording: key }),
    );
    setChildren(content, notes, createTotals(statistics), occupancy, createTableSections(statistics));
    if (hadFocus) content.querySelector("select").focus();
  }

  return { title: "Visits", element: createElement("div.stack", heading, settings.element, content), update };
}
