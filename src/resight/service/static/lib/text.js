// The page's terms for the API's values. An entry is shown as an "image", and a track as a "sighting".
const IRREGULAR_PLURALS = { person: "people" };

export function formatCount(count, noun) {
  const plural = IRREGULAR_PLURALS[noun] ?? `${noun}s`;
  return `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
}

export function formatPerson(personId) {
  return personId === null ? "Not linked yet" : `Person ${personId}`;
}

export function formatCamera(camera) {
  if (!camera) return "Unknown camera";
  return /^\d+$/.test(camera) ? `Camera ${camera}` : camera;
}

export function formatRecording({ site, recording }) {
  return [site, recording].filter(Boolean).join(" / ") || "Unnamed recording";
}

/** Return a string that identifies a recording. Times are comparable only within one. */
export function getRecordingKey({ site, recording }) {
  return JSON.stringify([site ?? "", recording ?? ""]);
}

export function formatProbability(probability) {
  return `${Math.round(100 * probability)}%`;
}
