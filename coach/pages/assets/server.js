// Asks the page's own server. If another has taken its port, the page loads anew.

const settings = JSON.parse(byId("settings").textContent);

class NoAnswer extends Error {}

// With a `body`, it is a request to change something.
async function ask(path, body) {
  const headers = { "X-Coach-Server": settings.server, "Content-Type": "application/json" };
  let response, reply;
  try {
    response = await fetch(path, body && { method: "POST", headers, body: JSON.stringify(body) });
    reply = await response.json().catch(() => ({ problem: `The server refused that, with status ${response.status}.` }));
  } catch {
    throw new NoAnswer(`The server does not answer. Start ${settings.command} again, and open the address it prints.`);
  }
  const server = response.headers.get("X-Coach-Server");
  if (server && server !== settings.server) {
    if (server.split(".")[0] !== settings.server.split(".")[0]) history.replaceState(null, "", location.pathname);
    location.reload();
    await new Promise(() => {});
  }
  if (!response.ok) throw new Error(reply.problem);
  return reply;
}
