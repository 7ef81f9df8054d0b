// Paths are relative, so that the dashboard also works under a reverse proxy's prefix.

const LOST = "The server cannot be reached. Check that it is still running, and try again.";

/** A browser reports a lost connection as a TypeError, in words of its own. */
function explained(error) {
  throw error instanceof TypeError ? new Error(LOST) : error;
}

export async function request(path, options) {
  // `origin` leaves out a key typed into the address bar, which `fetch` would refuse.
  const response = await fetch(new URL(path, location.origin + location.pathname), options).catch(explained);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status, run: response.headers.get("x-run-id") });
}

/** For `JSON.parse`. An integer too long for a number keeps its own digits, where the browser can. */
export const exactly = (_, value, context) => (Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value);

export const json = async (response, reviver) => JSON.parse(await response.text().catch(explained), reviver);
export const get = async (path, signal, reviver) => json(await request(path, { signal }), reviver);

export function post(path, body, { headers, signal } = {}) {
  return request(path, { method: "POST", headers: { "content-type": "application/json", ...headers }, body: JSON.stringify(body), signal });
}

/** The JSON events of a server-sent stream. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const next = () => reader.read().catch(explained);
  let rest = "";
  for (let part = await next(); !part.done; part = await next()) {
    const lines = (rest + part.value).split("\n\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("The stream was cut. Try again.");
}
