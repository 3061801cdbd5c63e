// Turns what a person does on the screenshot into actions, and shows what the device makes of them.

const SWIPE_PIXELS = 12; // on the page
const HOLD_MILLISECONDS = 600;
const MAX_ZOOM = 4;
const screen = byId("screen");
let shown = null; // the server's state
let busy = false;
let playing = false; // the policy is, step after step
let pressed = null;

async function request(path, body) {
  if (busy) return false;
  let problem = "";
  setBusy(true);
  try {
    shown = await ask(path, body);
  } catch (error) {
    problem = error.message;
    shown = await ask("state").catch(() => shown);
  }
  await showScreen();
  setBusy(false);
  show(problem);
  return !problem;
}

const act = (action) => request("act", { number: shown.number, action });

function setBusy(value) {
  document.body.classList.toggle("busy", (busy = value));
  const waiting = Boolean(shown?.waiting) && !busy && !playing;
  byId("controls").disabled = byId("one").disabled = byId("discard").disabled = !waiting;
  byId("start").disabled = busy || playing;
  byId("play").disabled = !(waiting || playing);
  byId("play").textContent = playing ? "Take over" : "Let it play";
  screen.classList.toggle("live", waiting);
}

// Nothing can be tapped until the new screenshot is there.
async function showScreen() {
  byId("empty").hidden = !(screen.hidden = !shown?.screen);
  if (screen.hidden) return;
  screen.src = `screens/${shown.screen.digest}.png`;
  await screen.decode().catch(() => {});
  fit();
}

function fit() {
  if (!shown?.screen) return;
  const [[width, height], room] = [shown.screen.size, document.querySelector("main")];
  const scale = Math.min((room.clientWidth - 32) / width, (room.clientHeight - 32) / height, MAX_ZOOM);
  Object.assign(screen, { width: width * scale, height: height * scale });
}

function show(problem) {
  const notice = byId("notice");
  notice.textContent = problem || shown?.end?.text || "";
  notice.hidden = !notice.textContent;
  notice.className = !problem && shown?.end?.success ? "success" : "";
  if (!shown) return;
  const chosen = byId("template").value || shown.template;
  const option = ({ name, stored, solved }) => html("option", { value: name }, stored ? `${name} (${solved} solved)` : name);
  byId("template").replaceChildren(...shown.templates.map(option));
  if (chosen) byId("template").value = chosen;
  byId("start").textContent = shown.waiting ? "Start over" : "Start";
  byId("instruction").textContent = shown.instruction;
  const line = ({ action, person }) => html("li", {}, action, !person && html("small", {}, "by the policy"));
  byId("steps").replaceChildren(...shown.steps.map(line));
}

function pointOf({ clientX, clientY }) {
  const [box, [width, height]] = [screen.getBoundingClientRect(), shown.screen.size];
  const along = (offset, shownSize, size) => clamp(Math.floor((offset / shownSize) * size), 0, size - 1);
  return { x: along(clientX - box.left, box.width, width), y: along(clientY - box.top, box.height, height) };
}

screen.addEventListener("pointerdown", (event) => {
  pressed = event.button === 0 && screen.classList.contains("live") ? event : null;
  if (pressed) screen.setPointerCapture(event.pointerId);
});
screen.addEventListener("pointerup", (event) => {
  const down = pressed;
  pressed = null;
  if (!down) return;
  const [from, to] = [pointOf(down), pointOf(event)];
  const moved = Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > SWIPE_PIXELS;
  const kind = event.timeStamp - down.timeStamp > HOLD_MILLISECONDS ? "LongPress" : "Tap";
  act(moved ? { kind: "Swipe", ...from, x2: to.x, y2: to.y } : { kind, ...from });
});

async function send(field, action) {
  if (await act(action)) byId(field).value = "";
}

async function togglePlaying() {
  playing = !playing;
  setBusy(busy);
  if (!playing || busy) return;
  while (playing && shown.waiting && (await act(null)));
  playing = false;
  setBusy(busy);
}

const CLICKS = {
  start: () => request("start", { template: byId("template").value, instruction: byId("own").value }),
  type: () => byId("text").value && send("text", { kind: "Type", text: byId("text").value }),
  back: () => act({ kind: "Back" }),
  home: () => act({ kind: "Home" }),
  enter: () => act({ kind: "Key", name: "enter" }),
  wait: () => act({ kind: "Wait", seconds: 2 }),
  finish: () => send("answer", { kind: "Finish", answer: byId("answer").value }),
  one: () => act(null),
  play: togglePlaying,
  discard: () => request("discard", {}),
};
for (const [id, click] of Object.entries(CLICKS)) byId(id).addEventListener("click", click);
for (const [field, id] of [["text", "type"], ["answer", "finish"]]) {
  byId(field).addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && CLICKS[id]());
}
addEventListener("resize", fit);

byId("folder").textContent = settings.folder;
request("state");
