// Paths are relative, so that the dashboard also works under a reverse proxy's prefix.

export async function request(path, options) {
  // `origin` leaves out a key typed into the address bar, which `fetch` would refuse.
  const response = await fetch(new URL(path, location.origin + location.pathname), options);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function get(path, query = {}) {
  return (await request(`${path}?${new URLSearchParams(query)}`)).json();
}

export function post(path, body, signal) {
  const headers = { "content-type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(body), signal });
}

/** The JSON events of a server-sent stream. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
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

/** Wraps `load` so that, of overlapping calls, only the newest is rendered. */
export function latest(load, render) {
  let newest = 0;
  return async () => {
    const call = ++newest;
    const result = await load();
    if (call === newest) render(result);
  };
}
