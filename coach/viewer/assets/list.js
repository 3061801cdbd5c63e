// The list of episodes. Only the rows in view exist as elements.

const ROW_HEIGHT = 54;
const SIGNS = { success: "✓", failure: "✕", faulted: "!", unjudged: "?" };

class EpisodeList {
  rows = [];
  #box = byId("list");
  #shown = new Map(); // elements by row
  #selected = "";
  #waiting = false; // for the selected row to be listed

  constructor(open) {
    this.open = open;
    this.#box.addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe(this.#box);
  }

  show(rows, selected) {
    // A new iteration arrives at the top, and must not push away what is being read.
    const scrolled = this.#box.scrollTop;
    const top = scrolled > 0 && this.rows[Math.floor(scrolled / ROW_HEIGHT)];
    const offset = this.indexOf(selected) * ROW_HEIGHT - scrolled;
    const follow = selected !== this.#selected || this.#waiting || (offset >= 0 && offset < this.#box.clientHeight);
    [this.rows, this.#selected] = [rows, selected];
    byId("rows").style.height = `${rows.length * ROW_HEIGHT}px`;
    if (top) this.#box.scrollTop = this.indexOf(episodeId(top)) * ROW_HEIGHT + (scrolled % ROW_HEIGHT);
    if (follow) this.#reveal();
    this.#draw();
  }

  indexOf(id) {
    const [iteration, line] = id.split(".").map(Number);
    return this.rows.findIndex((row) => row.iteration === iteration && row.line === line);
  }

  #reveal() {
    const top = this.indexOf(this.#selected) * ROW_HEIGHT;
    this.#waiting = top < 0;
    if (top >= 0) this.#box.scrollTop = clamp(this.#box.scrollTop, top + ROW_HEIGHT - this.#box.clientHeight, top);
  }

  #draw() {
    const first = Math.max(0, Math.floor(this.#box.scrollTop / ROW_HEIGHT) - 5);
    const rows = this.rows.slice(first, first + Math.ceil(this.#box.clientHeight / ROW_HEIGHT) + 10);
    // Elements that stay are left in place, which keeps the focus and a click that is under way.
    const shown = new Map(rows.map((row) => [row, this.#shown.get(row) ?? this.#element(row)]));
    for (const [row, element] of this.#shown) if (!shown.has(row)) element.remove();
    this.#shown = shown;
    const parent = byId("rows");
    rows.forEach((row, offset) => {
      const element = shown.get(row);
      element.style.top = `${(first + offset) * ROW_HEIGHT}px`;
      element.setAttribute("aria-current", episodeId(row) === this.#selected);
      if (parent.children[offset] !== element) parent.insertBefore(element, parent.children[offset] ?? null);
    });
  }

  #element(row) {
    const facts = [row.task, plural(row.steps, "step"), row.side_effects && plural(row.side_effects, "side effect")];
    const id = episodeId(row);
    return html(
      "button",
      { class: "row", "data-episode": id, style: { height: `${ROW_HEIGHT}px` }, onclick: () => this.open(id) },
      html("span", { class: `sign ${row.outcome}`, title: row.outcome, "aria-label": row.outcome }, SIGNS[row.outcome]),
      html("span", { class: "what" }, row.instruction || row.task),
      html("span", { class: "id", title: `Iteration ${row.iteration}, episode ${row.line}` }, id),
      html("span", { class: "facts" }, facts.filter(Boolean).join(" · ")),
    );
  }
}
