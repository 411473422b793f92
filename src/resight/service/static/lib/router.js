// Routing by URL fragment, "#/path?name=value". The URL holds a view's state, so Back, reload and links work.
//
// A view is { title, element, update(parameters, signal) }. It is reused while only the parameters change.
// The element's `[data-results]` descendant is the target of the skip button.
import { omitEmptyFields } from "./api.js";
import { createElement } from "./dom.js";

const container = document.getElementById("view");
const errorElement = document.getElementById("error");
const statusElement = document.getElementById("status");
const scrollOffsets = new Map(); // by history entry id

let routes;
let prepareView;
let currentPath = null;
let currentView = null;
let abortController = null;
let busyCount = 0;
let pendingStatus = "";

export function createUrl(path, parameters = {}) {
  const query = String(new URLSearchParams(omitEmptyFields(parameters)));
  return query ? `#${path}?${query}` : `#${path}`;
}

/** Open `path`. `status` reports a change to the gallery, so the view is recreated. */
export function navigate(path, parameters, { replace = false, status = "" } = {}) {
  const url = createUrl(path, parameters);
  if (replace || url === location.hash) history.replaceState(history.state, "", url);
  else history.pushState(null, "", url);
  pendingStatus = status;
  return renderRoute({ recreate: Boolean(status) });
}

/** Show the busy state until `promise` settles, and return its value. */
export async function runWhileBusy(promise) {
  const changeBusyCount = (difference) => {
    busyCount += difference;
    container.ariaBusy = busyCount > 0;
    document.getElementById("progress").hidden = !busyCount;
  };
  changeBusyCount(1);
  try {
    return await promise;
  } finally {
    changeBusyCount(-1);
  }
}

function createNotFoundView() {
  const title = "Page not found";
  return { title, element: createElement("h1", { tabIndex: -1 }, title), update() {} };
}

function mountView(path) {
  const route = routes.find(({ pattern }) => pattern.test(path));
  const isFirstView = currentView === null;
  currentView = route ? route.createView(...path.match(route.pattern).slice(1)) : createNotFoundView();
  currentPath = path;
  container.replaceChildren(currentView.element);
  document.title = `${currentView.title} · resight`;
  for (const link of document.querySelectorAll(".top-bar nav a")) {
    link.ariaCurrent = link.hash === route?.section ? "page" : null;
  }
  if (!isFirstView) container.querySelector("h1").focus({ preventScroll: true });
}

async function updateView(recreate, signal) {
  // Before the first `await`, because a later `replaceState` would race with the user's next navigation.
  if (!history.state) history.replaceState({ id: Math.random() }, "");
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const isNewView = recreate || (path || "/search") !== currentPath;
  if (isNewView) {
    currentPath = null; // so that the previous view is not reused if this navigation is interrupted
    await prepareView(recreate);
    signal.throwIfAborted();
    mountView(path || "/search");
  }
  await currentView.update(Object.fromEntries(new URLSearchParams(query)), signal);
  // The browser restores the scroll offset before the content has loaded, so that is done here.
  if (isNewView) scrollTo(0, recreate ? 0 : (scrollOffsets.get(history.state?.id) ?? 0));
}

export async function renderRoute({ recreate = false } = {}) {
  abortController?.abort();
  abortController = new AbortController();
  const { signal } = abortController;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  errorElement.textContent = "";
  statusElement.textContent = pendingStatus;
  pendingStatus = "";
  try {
    await runWhileBusy(updateView(recreate, signal));
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) {
      currentPath = null;
      container.replaceChildren();
    } else {
      errorElement.textContent = error.message;
      scrollTo(0, 0);
    }
  }
}

/** Render the current URL and each later one. `prepare(isRequired)` is awaited before a view is created. */
export function startRouter(routeTable, prepare) {
  routes = routeTable;
  prepareView = prepare;
  history.scrollRestoration = "manual";
  window.addEventListener("scroll", () => busyCount || scrollOffsets.set(history.state?.id, scrollY));
  window.addEventListener("hashchange", () => renderRoute());
  renderRoute();
}
