// The bearer token. It is kept in sessionStorage, so it does not outlive the tab.
export function getToken() {
  return sessionStorage.getItem("token");
}

export function setToken(token) {
  sessionStorage.setItem("token", token);
}

/** Move the token from the URL fragment to storage, so that a copied or bookmarked address does not contain it. */
export function storeUrlToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  setToken(token);
  history.replaceState(null, "", location.pathname + location.search);
}

/** Request the token from other tabs of this origin, and answer their requests, so that a link opens in a new tab. */
export function shareTokenBetweenTabs(onTokenReceived) {
  const channel = new BroadcastChannel("token");
  channel.onmessage = ({ data: { token } }) => {
    if (!token && getToken()) {
      channel.postMessage({ token: getToken() });
    } else if (token && !getToken()) {
      setToken(token);
      onTokenReceived();
    }
  };
  if (!getToken()) channel.postMessage({});
}
