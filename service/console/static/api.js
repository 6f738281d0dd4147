// Requests to the admin API, and the session whose token they carry.
//
// The token goes in a header and never in a cookie, so a request that another site forges has none.

const STORAGE_KEY = "encoderguard-session";
const TIMEOUT_MILLISECONDS = 120_000;

/** A request that the API refused, or that did not reach it. The status is then 0. */
export class ApiError extends Error {
  constructor(status, code, message) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** Return the stored session, with its `token` and `admin`, or null if there is none. */
export function storedSession() {
  return JSON.parse(localStorage.getItem(STORAGE_KEY));
}

/** Exchange an admin key for a session. The key itself is not stored. */
export async function logIn(key) {
  const response = await send("POST", "session", { token: key });
  localStorage.setItem(STORAGE_KEY, await response.text());
}

/** End the session in this browser, and on the server if that can be reached. */
export async function logOut() {
  const token = storedSession()?.token;
  localStorage.removeItem(STORAGE_KEY);
  if (token) await send("DELETE", "session", { token }).catch(() => {});
}

/** Return the JSON that a route answers to a GET. */
export async function get(path, query) {
  return (await request("GET", path, { query })).json();
}

/**
 * Send a request about one account, and return its JSON answer.
 *
 * The name goes in the query, since a browser removes the names "." and ".." from a path.
 */
export async function accountRequest(method, name, action = "", body = undefined) {
  const path = action ? `accounts/-/${action}` : "accounts/-";
  return (await request(method, path, { query: { name }, body })).json();
}

/** Send a request in the session. If that has ended, the window gets a `session-ended` event. */
export async function request(method, path, options = {}) {
  const token = storedSession()?.token;
  try {
    return await send(method, path, { ...options, token });
  } catch (error) {
    if (error.status === 401 && storedSession()?.token === token) {
      localStorage.removeItem(STORAGE_KEY);
      dispatchEvent(new Event("session-ended"));
    }
    throw error;
  }
}

/** Return the text of a query, with its "?", leaving out the fields that are empty. */
export function queryText(fields = {}) {
  const given = Object.entries(fields).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

async function send(method, path, { token, query, body }) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  if (body) headers["Content-Type"] = "application/json";
  const response = await fetch(`admin/v1/${path}${queryText(query)}`, {
    method,
    headers,
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS),
  }).catch(() => {
    throw new ApiError(0, "unreachable", "The console does not answer. Check that it is running.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `The console answered with status ${response.status}.`;
  throw new ApiError(response.status, error?.code, message);
}
