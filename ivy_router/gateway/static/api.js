// Token storage, and every request to the router.

const TOKEN_STORAGE_KEY = "ivy-router-token";
const PRINTABLE_ASCII = /^[ -~]+$/;
const EVENT_PREFIX = "data: ";
export const TOKEN_REJECTED_MESSAGE = "The router did not accept that token.";

/** Dispatches `unauthorized` when the token is rejected, and `turn` when this page completes a turn. */
export const appEvents = new EventTarget();

export const getToken = () => sessionStorage.getItem(TOKEN_STORAGE_KEY);
export const saveToken = (token) => sessionStorage.setItem(TOKEN_STORAGE_KEY, token.trim());
export const clearToken = () => sessionStorage.removeItem(TOKEN_STORAGE_KEY);

/** Save the token in the URL fragment, which browsers never send. Remove it, so that the URL is safe to copy. */
export function saveTokenFromUrl() {
  const encodedToken = location.hash.match(/^#token=(.+)$/)?.[1];
  if (!encodedToken) return;
  history.replaceState(null, "", location.pathname);
  const escapedToken = encodedToken.replaceAll("+", "%2B").replaceAll("&", "%26");
  saveToken(new URLSearchParams(`token=${escapedToken}`).get("token"));
}

/** Send a POST if there is a `body`, else a GET. On failure, throw an error whose message can be displayed. */
export async function sendRequest(path, { body, headers, signal } = {}) {
  if (!PRINTABLE_ASCII.test(getToken() ?? "")) rejectToken();
  let response;
  try {
    response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${getToken()}`, "content-type": "application/json", ...headers },
      body: body && JSON.stringify(body),
      signal,
    });
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new Error("The router is unreachable. Is `ivy-router serve` still running?");
  }
  if (response.ok) return response;
  if (response.status === 401) rejectToken();
  const errorBody = await response.json().catch(() => null);
  throw new Error(errorBody?.error?.message ?? `The router responded with HTTP ${response.status}.`);
}

/** Yield the parsed JSON of each server-sent event in `response`. */
export async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  while (true) {
    const { done, value } = await reader.read();
    if (done) return;
    const lines = (partialLine + value).split("\n");
    partialLine = lines.pop();
    for (const line of lines) {
      if (line.startsWith(`${EVENT_PREFIX}{`)) yield JSON.parse(line.slice(EVENT_PREFIX.length));
    }
  }
}

function rejectToken() {
  appEvents.dispatchEvent(new Event("unauthorized"));
  throw new Error(TOKEN_REJECTED_MESSAGE);
}
