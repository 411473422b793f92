// The latest response of /api/gallery, which lists the cameras and the recordings.
import { getJson } from "./api.js";

let summary = null;

export function getSummary() {
  return summary;
}

async function loadSummary() {
  summary = await getJson("gallery");
  document.dispatchEvent(new Event("summarychange"));
}

/** Request the summary. Unless `isRequired`, a view renders with the previous one and reports any error itself. */
export async function refreshSummary(isRequired) {
  if (isRequired || !summary) await loadSummary();
  else loadSummary().catch(() => {});
}

/** Return the earliest and the latest time of `recordings`, or null if none has times. */
export function getTimeRange(recordings = summary.recordings) {
  const timedRecordings = recordings.filter((recording) => recording.start !== null);
  if (!timedRecordings.length) return null;
  return {
    start: Math.min(...timedRecordings.map((recording) => recording.start)),
    end: Math.max(...timedRecordings.map((recording) => recording.end)),
  };
}
