// Where episodes come from. Both sources have `rows`, `notices` and `complete`, and call back when they change.

const POLL_MILLISECONDS = 2000;
const ROWS_PER_REQUEST = 1000;

class ServerSource {
  rows = [];
  notices = [];
  complete = false;
  #listings = new Map(); // by iteration

  async watch(changed, firstIteration) {
    for (;;) {
      try {
        await this.#refresh(changed, firstIteration);
      } catch (error) {
        this.notices = [error.message];
        changed();
      }
      await pause(POLL_MILLISECONDS);
    }
  }

  stamp(iteration) {
    return this.#listings.get(iteration)?.stamp;
  }

  episode(iteration, line) {
    return ask(`episodes/${iteration}/${line}`);
  }

  mark(id, name, step, right) {
    return ask(`marks/${id.replace(".", "/")}`, { name, step, right });
  }

  async screenshot(iteration, digest) {
    return `screens/${iteration}/${encodeURIComponent(digest)}.png`;
  }

  async #refresh(changed, firstIteration) {
    const stamps = new Map(await ask("iterations"));
    const gone = [...this.#listings.keys()].filter((iteration) => !stamps.has(iteration));
    gone.forEach((iteration) => this.#listings.delete(iteration));
    const stale = [...stamps.keys()].filter((iteration) => this.stamp(iteration) !== stamps.get(iteration));
    stale.sort((a, b) => (b === firstIteration) - (a === firstIteration));
    if (!stale.length && (gone.length || this.notices.length || !this.complete)) this.#publish(true, changed);

    // One iteration comes alone, so that there is something to look at while the rest is listed.
    for (let size = 1; stale.length; ) {
      const listings = await ask(`rows/${stale.splice(0, size)}`);
      for (const one of listings) this.#listings.set(one.iteration, { ...one, stamp: stamps.get(one.iteration) });
      size = clamp(Math.floor(ROWS_PER_REQUEST / listings[0].rows.length), 1, 200);
      this.#publish(this.complete || !stale.length, changed);
    }
  }

  #publish(complete, changed) {
    const listings = [...this.#listings.values()].sort((a, b) => b.iteration - a.iteration);
    this.rows = listings.flatMap((listing) => listing.rows);
    this.notices = listings.map((listing) => listing.problem).filter(Boolean);
    this.complete = complete;
    changed();
  }
}

class FileSource {
  complete = true;

  constructor(settings) {
    this.rows = settings.rows;
    this.notices = [settings.left_out].filter(Boolean);
  }

  watch(changed) {
    changed();
  }

  stamp() {}

  episode(iteration, line) {
    return this.#block(`episode-${iteration}-${line}`, `Episode ${iteration}.${line} is not in this page.`);
  }

  screenshot(iteration, digest) {
    return this.#block(`screen-${digest}`, "The screenshot is not in this page.");
  }

  // The browser may still be reading the file. A block is whole once something follows it.
  async #block(id, problem) {
    while (document.readyState === "loading" && !byId(id)?.nextSibling) await pause(5);
    if (!byId(id)) throw new Error(problem);
    return JSON.parse(byId(id).textContent);
  }
}
