// The entry point: authentication, the top bar and the route table.
import { navigate, renderRoute, startRouter } from "./lib/router.js";
import { getSummary, refreshSummary } from "./lib/summary.js";
import { formatCount } from "./lib/text.js";
import { hasDate, isUtcSelected, selectUtc } from "./lib/time.js";
import { setToken, shareTokenBetweenTabs, storeUrlToken } from "./lib/token.js";
import { createPeopleView } from "./views/people.js";
import { createPersonView } from "./views/person.js";
import { createReviewView } from "./views/review.js";
import { createSearchView } from "./views/search.js";
import { storeImage } from "./lib/query_images.js";
import { createVisitsView } from "./views/visits.js";

const ROUTES = [
  { pattern: /^\/(?:search)?$/, section: "#/search", createView: createSearchView },
  { pattern: /^\/people$/, section: "#/people", createView: createPeopleView },
  { pattern: /^\/people\/(\d+)$/, section: "#/people", createView: createPersonView },
  { pattern: /^\/review$/, section: "#/review", createView: createReviewView },
  { pattern: /^\/visits$/, section: "#/visits", createView: createVisitsView },
];

const loginForm = document.getElementById("login");
const tokenInput = document.getElementById("token");
const timeZoneSelect = document.getElementById("time-zone");

function showSummary() {
  const { people, entries, cameras, recordings } = getSummary();
  const counts = [formatCount(people, "person"), formatCount(entries, "image"), formatCount(cameras.length, "camera")];
  document.getElementById("summary").textContent = counts.join(" · ");
  timeZoneSelect.hidden = !recordings.some((recording) => hasDate(recording.end));
  loginForm.hidden = true;
}

function showLogin() {
  const wasRejected = !loginForm.hidden && tokenInput.value;
  document.getElementById("login-error").textContent = wasRejected ? "The server rejected this token." : "";
  loginForm.hidden = false;
  tokenInput.focus();
}

// A dropped or pasted file starts a search from any view.
function searchFile(event, dataTransfer) {
  const [file] = dataTransfer.files;
  if (!file) return;
  event.preventDefault();
  navigate("/search", { image: storeImage(file) });
}

loginForm.onsubmit = (event) => {
  event.preventDefault();
  setToken(tokenInput.value.trim());
  renderRoute({ recreate: true });
};

const localZoneName = Intl.DateTimeFormat().resolvedOptions().timeZone;
timeZoneSelect.add(new Option("UTC", "utc"));
if (localZoneName !== "UTC") timeZoneSelect.add(new Option(localZoneName, "local", false, !isUtcSelected()));
timeZoneSelect.onchange = () => {
  selectUtc(timeZoneSelect.value === "utc");
  renderRoute();
};

document.getElementById("skip").onclick = () => document.querySelector("[data-results]")?.focus();
document.addEventListener("summarychange", showSummary);
document.addEventListener("unauthorized", showLogin);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => searchFile(event, event.dataTransfer);
document.onpaste = (event) => searchFile(event, event.clipboardData);

// Opening a new token's URL in the same tab changes only the fragment, which does not reload the page.
window.addEventListener("hashchange", storeUrlToken);
storeUrlToken();
shareTokenBetweenTabs(() => renderRoute({ recreate: true }));
startRouter(ROUTES, refreshSummary);
