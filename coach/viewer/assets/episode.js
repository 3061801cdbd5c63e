// One episode: what happened, a strip of its steps, and one step's screenshot beside its candidates.

const ENDS = { finished: "finished", out_of_steps: "ran out of steps", faulted: "stopped by a fault" };
const THUMBNAIL_HEIGHT = 92;
const MIN_SCREEN_HEIGHT = 380;
const MAX_ZOOM = 4;
const TABLE_WIDTH = { least: 330, most: 490, share: 0.6 };
const MIN_SCREEN_WIDTH = { portrait: 130, landscape: 420 }; // with less beside the table, the table goes below

function describeAction(action) {
  if (!action) return "Invalid reply";
  const { kind, x, y, x2, y2, seconds, text, enter, at, name, answer, question, verb, target } = action;
  const descriptions = {
    Tap: `Tap ${x}, ${y}`,
    LongPress: `Long press ${x}, ${y} for ${seconds} s`,
    Swipe: `Swipe ${x}, ${y} → ${x2}, ${y2}`,
    Type: `Type “${text}”${at ? ` at ${at.join(", ")}` : ""}${enter ? " and Enter" : ""}`,
    Key: `Key ${name}`,
    OpenApp: `Open ${name}`,
    Wait: `Wait ${seconds} s`,
    AskUser: `Ask “${question}”`,
    Intent: `Step: ${verb} ${target}`,
    Finish: answer ? `Finish with “${answer}”` : "Finish",
  };
  return descriptions[kind] ?? kind;
}

class EpisodeView {
  #root = byId("episode");
  #pinned = null;

  constructor(source, goToStep) {
    Object.assign(this, { source, goToStep });
    addEventListener("resize", () => this.episode && this.showStep(this.number));
    this.#root.addEventListener("pointerover", (event) => this.#highlight(this.#candidateAt(event) ?? this.#pinned));
    this.#root.addEventListener("pointerleave", () => this.#highlight(this.#pinned));
    this.#root.addEventListener("click", (event) => {
      const index = this.#candidateAt(event);
      this.#pinned = index === this.#pinned ? null : index;
      this.#highlight(index);
    });
  }

  say(message) {
    this.episode = null;
    delete this.#root.dataset.episode;
    this.#root.replaceChildren(html("p", { class: "empty" }, message));
  }

  show(id, episode) {
    Object.assign(this, { episode, id, iteration: parseInt(id, 10), number: null });
    const { task, seed, device, score, steps, outcome } = episode;
    const facts = [task, `seed ${seed}`, `iteration ${this.iteration}`, device, plural(steps.length, "step")];
    facts.push(ENDS[episode.end], score !== null && `score ${Number(score.toFixed(3))}`);
    this.#root.dataset.episode = id;
    this.#root.replaceChildren(
      html(
        "header",
        {},
        html("span", { class: `verdict ${outcome}` }, `${SIGNS[outcome]} ${outcome}`),
        html("h2", { id: "instruction" }, task),
        html("p", { class: "facts" }, facts.filter(Boolean).join(" · ")),
      ),
      this.#events(episode),
      ...(episode.info ? [html("code", { class: "info" }, episode.info)] : []),
      html("div", { class: "strip" }, steps.map((step, index) => this.#thumbnail(step, index + 1))),
      html("section", { id: "step" }, html("p", { class: "empty" }, "The episode ended before its first step.")),
    );
  }

  showStep(wanted) {
    const { steps } = this.episode;
    const number = (this.number = clamp(wanted, 1, Math.max(1, steps.length)));
    const step = steps[number - 1];
    if (!step) return;
    this.#pinned = null;
    byId("instruction").textContent = step.instruction; // a device may change it between steps
    const strip = this.#root.querySelector(".strip");
    [...strip.children].forEach((button, index) => button.setAttribute("aria-current", index === number - 1));
    const { offsetLeft, offsetWidth } = strip.children[number - 1];
    strip.scrollLeft = clamp(strip.scrollLeft, offsetLeft + offsetWidth - strip.clientWidth, offsetLeft);

    const section = byId("step");
    const [width, height, beside] = this.#fit(step.size, section);
    const stage = html("div", { class: "stage", style: { margin: `${MARGIN}px` } });
    stage.append(this.#screenshot(step, width, height), drawMarks(step, width, height));
    section.dataset.step = number;
    section.classList.remove("picking");
    section.classList.toggle("beside", beside);
    section.replaceChildren(stage, this.#candidates(step, `Step ${number} of ${steps.length}`));
  }

  // The same mark again takes it away.
  async mark(right) {
    const { episode, id, number } = this;
    const step = episode?.steps[number - 1];
    if (!step || !this.source.mark || !step.candidates.find((candidate) => candidate.ran).action) return;
    let problem = "";
    try {
      step.mark = (await this.source.mark(id, episode.name, number - 1, step.mark === right ? null : right)).right;
    } catch (error) {
      problem = `The mark was not saved. ${error.message}`;
    }
    if (this.episode !== episode) return;
    this.#root.querySelectorAll(".strip .marked")[number - 1].replaceWith(markSign(step.mark));
    if (this.number === number) this.#root.querySelector(".marking").replaceWith(this.#marking(step, problem));
  }

  #marking(step, problem = "") {
    if (!this.source.mark || !step.candidates.find((candidate) => candidate.ran).action) return null;
    const button = (right, tone, text, key) =>
      html("button", { class: tone, title: `Key ${key}`, "aria-pressed": step.mark === right, onclick: () => this.mark(right) }, text);
    const buttons = [button(true, "success", "✓ Right", "r"), button(false, "failure", "✕ Wrong", "w")];
    return html("p", { class: "marking" }, "What ran is", buttons, problem && html("span", { class: "invalid" }, problem));
  }

  // As large as fits without scrolling, leaving room for the table where the window is wide enough for both.
  #fit([width, height], section) {
    const across = section.clientWidth - 2 * MARGIN;
    const top = section.getBoundingClientRect().top + document.querySelector("main").scrollTop + scrollY;
    const down = Math.max(MIN_SCREEN_HEIGHT, innerHeight - top - 2 * MARGIN - 14);
    const table = clamp(TABLE_WIDTH.share * across, TABLE_WIDTH.least, TABLE_WIDTH.most);
    const beside = across - table >= MIN_SCREEN_WIDTH[width > height ? "landscape" : "portrait"];
    const scale = Math.min((beside ? across - table : across) / width, down / height, MAX_ZOOM);
    return [Math.round(width * scale), Math.round(height * scale), beside];
  }

  #events({ fault, side_effects, refusals, solved_at_reset }) {
    const counts = new Map();
    for (const refusal of refusals) counts.set(refusal, (counts.get(refusal) ?? 0) + 1);
    const events = [
      fault && ["Fault", fault],
      ...side_effects.map((effect) => ["Side effect", effect]),
      ...[...counts].map(([refusal, count]) => [count > 1 ? `Refused ×${count}` : "Refused", refusal]),
      solved_at_reset && ["Solved at reset", "The check passed before the policy had done anything."],
    ];
    const items = events.filter(Boolean).map(([kind, text]) => html("li", {}, html("b", {}, kind), " ", text));
    return html("ul", { class: "events" }, items);
  }

  #thumbnail(step, number) {
    const width = Math.round((THUMBNAIL_HEIGHT * step.size[0]) / step.size[1]);
    const { action } = step.candidates.find((candidate) => candidate.ran);
    const picture = this.#screenshot(step, width, THUMBNAIL_HEIGHT, { loading: "lazy", decoding: "async", alt: "" });
    return html(
      "button",
      { title: describeAction(action), onclick: () => this.goToStep(number) },
      html("span", { class: "frame" }, picture, drawMarks(step, width, THUMBNAIL_HEIGHT, true)),
      html("span", {}, html("b", {}, String(number)), " ", action?.kind ?? "Invalid", markSign(step.mark)),
    );
  }

  #screenshot(step, width, height, attributes = {}) {
    const image = html("img", { width, height, alt: "The screen before this step", ...attributes });
    const missing = () => (image.alt &&= "The screenshot is missing or damaged. Restore the run from a copy.");
    image.addEventListener("error", missing);
    this.source.screenshot(this.iteration, step.screen).then((url) => (image.src = url), missing);
    return image;
  }

  #candidates(step, title) {
    const { candidates } = step;
    const columns = [["q", "Q"], ["prm", "PRM"], ["advantage", "Advantage"]].filter(([key]) =>
      this.episode.steps.some((other) => other.candidates.some((candidate) => candidate[key] !== null)),
    );
    const largest = Math.max(...candidates.map((candidate) => Math.abs(candidate.advantage)));
    const rows = candidates.map((candidate, index) => candidateRow(candidate, index, columns, largest));
    const heads = ["", "Candidate", "Drawn", ...columns.map(([, label]) => label)];
    const facts = `${plural(candidates.length, "distinct candidate")} · ${step.size.join(" × ")} px`;
    const head = html("thead", {}, html("tr", {}, heads.map((label) => html("th", {}, label))));
    const note = step.redrawn
      ? "The update scored other draws than the episode's own. They are matched by their text."
      : !candidates[0].scored && `This step was not scored: ${step.unscored}.`;
    const key = (kind, text) => html("span", {}, html("i", { class: kind }), text);
    const keys = candidates[0].scored ? [key("better", "positive advantage"), key("worse", "negative advantage")] : [];
    return html(
      "div",
      { class: "candidates" },
      html("h3", {}, title, html("small", {}, facts)),
      html("table", {}, head, html("tbody", {}, rows)),
      this.#marking(step),
      this.#aftermath(step),
      note && html("p", { class: "note" }, note),
      html("p", { class: "legend" }, keys, key("ring", "ran"), key("square", "long press"), key("nowhere", "no place to mark")),
    );
  }

  #aftermath({ reward, review, info }) {
    const rewarded = this.episode.steps.some((step) => step.reward);
    const numbers = [rewarded && ["Step reward", reward], review !== null && ["PRM's review", review]].filter(Boolean);
    const facts = numbers.map(([name, value]) => `${name} ${Number(value.toPrecision(4))}`).join(" · ");
    return (facts || info) && html("p", { class: "aftermath" }, facts, info && html("code", {}, info));
  }

  #candidateAt(event) {
    return event.target.closest("#step [data-candidate]")?.dataset.candidate ?? null;
  }

  #highlight(index) {
    byId("step")?.classList.toggle("picking", index !== null);
    for (const element of this.#root.querySelectorAll("#step [data-candidate]")) {
      element.classList.toggle("picked", element.dataset.candidate === index);
    }
  }
}

function markSign(right) {
  const kind = right ? "success" : "failure";
  return html("span", { class: `marked ${kind}` }, right !== null && SIGNS[kind]);
}

function candidateRow(candidate, index, columns, largest) {
  const { action, text, count, draws, ran, scored } = candidate;
  const cell = (key) => {
    const value = candidate[key];
    if (value === null) return html("td", { class: `${key} absent` }, "–");
    const signed = key === "advantage";
    const share = clamp(signed ? Math.abs(value) / (2 * largest || 1) : value, 0, 1);
    const left = signed ? (value < 0 ? 0.5 - share : 0.5) : 0;
    const bar = html("i", { style: { width: `${100 * share}%`, marginLeft: `${100 * left}%` } });
    const sign = value < 0 ? "−" : signed && value > 0 ? "+" : "";
    return html("td", { class: key, title: value }, sign + Math.abs(value).toFixed(3), html("span", { class: "bar" }, bar));
  };
  return html(
    "tr",
    { class: tone(candidate), "data-candidate": index },
    html("td", {}, html("span", { class: hasPlace(candidate) ? "number" : "number nowhere" }, String(index + 1))),
    html(
      "td",
      { class: "reply" },
      html("span", { class: action ? "action" : "action invalid" }, describeAction(action)),
      ran && html("span", { class: "tag chosen" }, action ? "ran" : "chosen"), // an invalid reply never reaches the device
      !scored && columns.length > 0 && html("span", { class: "tag" }, "not scored"),
      html("code", {}, text),
    ),
    html("td", { class: "drawn" }, String(count), html("small", {}, `/${draws}`)),
    columns.map(([key]) => cell(key)),
  );
}
