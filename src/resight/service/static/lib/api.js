// Requests to the HTTP API. Error messages name the page's inputs, not the API's fields.
import { getToken } from "./token.js";

export const FIELD_LABELS = {
  images: "Image",
  camera: "Taken by",
  time: "Taken at",
  recording: "Recording",
  site: "Recording",
  in_cameras: "Camera",
  after: "From",
  before: "Before",
  false_match_rate: "False match rate",
  person: "Person number",
  people: "Person number",
  tracks: "Sightings",
  visit_timeout: "Absence that ends a visit",
  session_timeout: "Absence that ends a stay on site",
  clock_offsets: "Clock offsets",
};

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

function formatField(name) {
  return `“${FIELD_LABELS[name] ?? name}”`;
}

function formatErrorBody({ detail, detail_parts: parts = [detail] }) {
  if (Array.isArray(detail)) return detail.map(({ loc, msg }) => `${formatField(loc[1])}: ${msg}.`).join(" ");
  const message = parts.map((part) => (part.field ? formatField(part.field) : part)).join("");
  return message[0].toUpperCase() + message.slice(1) + (/[.?]$/.test(message) ? "" : ".");
}

async function sendRequest(path, options) {
  // A header cannot hold arbitrary Unicode, and a valid token is ASCII.
  const token = (getToken() ?? "").replace(/[^ -~]/g, "?");
  const headers = { ...options.headers, Authorization: `Bearer ${token}` };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch((error) => {
    throw options.signal?.aborted ? error : new ApiError("The server does not respond. Check that it is running.");
  });
  if (response.ok) return response.json();
  if (response.status === 401) document.dispatchEvent(new Event("unauthorized"));
  const body = await response.json().catch(() => ({ detail: `the server returned status ${response.status}` }));
  throw new ApiError(formatErrorBody(body), response.status);
}

/** Return the [name, value] pairs of `fields` whose value is not null, undefined or "". */
export function omitEmptyFields(fields) {
  return Object.entries(fields).filter(([, value]) => (value ?? "") !== "");
}

export function getJson(path, fields = {}, signal) {
  const query = new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== undefined));
  return sendRequest(`${path}?${query}`, { signal });
}

export function postJson(path, fields) {
  return sendRequest(path, {
    method: "POST",
    body: JSON.stringify(fields),
    headers: { "Content-Type": "application/json" },
  });
}

export function postForm(path, fields, signal) {
  const body = new FormData();
  for (const [name, value] of omitEmptyFields(fields)) body.append(name, value);
  return sendRequest(path, { method: "POST", body, signal });
}
