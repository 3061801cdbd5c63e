// Keeps the address, the filters, the list and the open episode in step.

const source = settings.server ? new ServerSource() : new FileSource(settings);
const list = new EpisodeList((episode) => go({ episode, step: 1 }, true));
const view = new EpisodeView(source, (step) => go({ step }));
let state = readAddress();
let opened = null; // the episode on show or on its way

// Only a click or a choice adds to the history: Back should not retrace every key press.
function go(changes, remember = false) {
  state = { ...state, ...changes };
  if (remember) history.pushState(null, "", toAddress(state));
  update();
}

function update() {
  const rows = source.rows.filter(matcher(state));
  if (!state.episode && rows.length) state.episode = episodeId(rows[0]);
  showFilters(rows);
  list.show(rows, state.episode);
  showEpisode();
  if (toAddress(state) !== (location.hash || "#")) history.replaceState(null, "", toAddress(state));
}

function showFilters(rows) {
  const tasks = ["", ...new Set([...source.rows.map((row) => row.task), state.task].filter(Boolean))].sort();
  if (String(tasks) !== String([...byId("task").options].map((option) => option.value)) || !byId("task").length) {
    byId("task").replaceChildren(...tasks.map((value) => html("option", { value }, value || "All")));
  }
  for (const name of FILTERS) if (byId(name).value !== state[name]) byId(name).value = state[name];
  byId("iterations").setAttribute("aria-invalid", !iterationRange(state.iterations));

  const some = rows.length < source.rows.length ? `${rows.length.toLocaleString("en")} of ` : "";
  const rate = !state.outcome && describeSuccess(rows);
  const parts = [some + plural(source.rows.length, "episode"), source.complete ? rate : "listing more…"];
  byId("count").textContent = parts.filter(Boolean).join(" · ");
  if (byId("notices").textContent !== source.notices.join("")) {
    byId("notices").replaceChildren(...source.notices.map((notice) => html("p", {}, notice)));
  }
}

// A faulted episode counts as unsolved, so that faults never flatter the figure.
function describeSuccess(rows) {
  const count = (outcome) => rows.filter((row) => row.outcome === outcome).length;
  const [solved, faulted, failed] = ["success", "faulted", "failure"].map(count);
  if (!(solved + faulted + failed)) return "";
  const share = (part) => `${Math.round((100 * part) / (solved + faulted + failed))}%`;
  const trained = settings.trained === true || (settings.trained && rows.some((row) => settings.trained.includes(row.task)));
  const faults = faulted ? `, ${faulted.toLocaleString("en")} faulted, at best ${share(solved + faulted)}` : "";
  return `${share(solved)} success${faults}${trained ? " · includes tasks that were trained on" : ""}`;
}

async function showEpisode() {
  const id = state.episode;
  if (!id) {
    opened = null;
    if (!iterationRange(state.iterations)) return view.say("Write the iterations as 5, 3-8 or 10-.");
    if (source.complete && !source.rows.length) return view.say("No episodes yet. They appear here once an iteration has been played.");
    return view.say(source.complete ? "No episode matches these filters." : "Listing episodes…");
  }
  const [iteration, line] = id.split(".").map(Number);
  const stamp = source.stamp(iteration); // changes when its scores arrive; absent once it is deleted
  if (opened?.id !== id || (stamp && stamp !== opened.stamp)) {
    const request = (opened = { id, stamp, ready: false });
    try {
      const episode = await source.episode(iteration, line);
      if (opened !== request) return;
      view.show(id, episode);
      request.ready = true;
    } catch (error) {
      if (opened !== request) return;
      view.say(error.message);
      if (error instanceof NoAnswer) opened = null; // so that it is asked for again
    }
  }
  if (opened?.ready && view.number !== state.step) {
    view.showStep(state.step);
    if (view.number !== state.step) go({ step: view.number });
  }
}

// A range is typed key by key, and what it excludes on the way must stay open.
function setFilter(name) {
  const changes = { [name]: byId(name).value };
  const current = list.rows[list.indexOf(state.episode)];
  const stays = name === "iterations" || (current && matcher({ ...state, ...changes })(current));
  go(stays ? changes : { ...changes, episode: "", step: 1 }, name !== "iterations");
}

function moveEpisode(by) {
  const row = list.rows[clamp(list.indexOf(state.episode) + by, 0, list.rows.length - 1)];
  if (row && episodeId(row) !== state.episode) go({ episode: episodeId(row), step: 1 });
  followWithFocus();
}

// Or Enter would press the button that was chosen before.
function followWithFocus() {
  const group = document.activeElement.closest("#rows, .strip");
  group?.querySelector('[aria-current="true"]')?.focus({ preventScroll: true });
}

function movePage(by) {
  const main = document.querySelector("main");
  (main.scrollHeight > main.clientHeight ? main : window).scrollBy(0, by * 0.85 * innerHeight);
}

function moveStep(by) {
  if (opened?.ready) go({ step: clamp(state.step + by, 1, view.episode.steps.length) });
  followWithFocus();
}

const KEYS = {
  ArrowDown: () => moveEpisode(1),
  ArrowUp: () => moveEpisode(-1),
  j: () => moveEpisode(1),
  k: () => moveEpisode(-1),
  ArrowRight: () => moveStep(1),
  ArrowLeft: () => moveStep(-1),
  Home: () => moveStep(-Infinity),
  End: () => moveStep(Infinity),
  PageDown: () => movePage(1),
  PageUp: () => movePage(-1),
  r: () => view.mark(true),
  w: () => view.mark(false),
  m: () => document.body.classList.toggle("bare"),
};

addEventListener("keydown", (event) => {
  if (event.target.matches("input, select")) {
    if (event.key === "Escape" || (event.key === "Enter" && event.target.matches("input"))) event.target.blur();
  } else if (KEYS[event.key] && !(event.altKey || event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    KEYS[event.key]();
  }
});
addEventListener("hashchange", () => go(readAddress()));
for (const name of FILTERS) byId(name).addEventListener("input", () => setFilter(name));

document.title = `${settings.name} · Android Coach`;
byId("run").textContent = settings.name;
source.watch(update, parseInt(state.episode, 10));
