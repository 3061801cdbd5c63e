// The page's state lives in its address: #task=shop.*&outcome=failure&iterations=3-8&episode=5.12&step=2

const FILTERS = ["task", "outcome", "iterations"];
const episodeId = (row) => `${row.iteration}.${row.line}`;

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const state = Object.fromEntries([...FILTERS, "episode"].map((name) => [name, given.get(name) ?? ""]));
  if (!/^\d{1,9}\.\d{1,9}$/.test(state.episode)) state.episode = "";
  return { ...state, step: Math.max(1, parseInt(given.get("step"), 10) || 1) };
}

function toAddress(state) {
  const given = Object.entries(state).filter(([name, value]) => value && !(name === "step" && value === 1));
  return `#${new URLSearchParams(given)}`;
}

// [first, last], or null if the text is not a range.
function iterationRange(text) {
  const match = /^(\d+)(-(\d*))?$/.exec(text.trim() || "0-");
  return match && [Number(match[1]), match[2] ? Number(match[3] || Infinity) : Number(match[1])];
}

function matcher({ task, outcome, iterations }) {
  const [first, last] = iterationRange(iterations) ?? [1, 0];
  const parts = (task || "*").split("*").map((part) => part.replace(/[.+?^${}()|[\]\\]/g, "\\$&"));
  const pattern = new RegExp(`^${parts.join(".*")}$`, "s");
  return (row) =>
    row.iteration >= first && row.iteration <= last && (!outcome || row.outcome === outcome) && pattern.test(row.task);
}
