// Draws candidates over a screenshot, in CSS pixels, so that marks are the same size on any device.
// A mark sits exactly where the action lands. Its number moves to free space, on a thread.

const BADGE_RADIUS = 10;
const MARGIN = 26; // around the screenshot, where numbers may go too

const hasPlace = (candidate) => candidate.action?.x !== undefined || Boolean(candidate.action?.at);

function tone({ advantage, ran }) {
  return `${advantage > 0 ? "better" : advantage < 0 ? "worse" : "plain"}${ran ? " ran" : ""}`;
}

// `small` is for thumbnails, which have no room for numbers.
function drawMarks(step, width, height, small = false) {
  const place = (x, y) => ({
    x: clamp(((x + 0.5) / step.size[0]) * width, 0, width),
    y: clamp(((y + 0.5) / step.size[1]) * height, 0, height),
  });
  const marks = step.candidates.flatMap((candidate, index) => {
    if (!hasPlace(candidate)) return [];
    const { kind, at, x = at[0], y = at[1], x2, y2 } = candidate.action;
    return [{ candidate, index, from: place(x, y), to: kind === "Swipe" ? place(x2, y2) : null }];
  });
  marks.sort((a, b) => b.candidate.ran - a.candidate.ran); // it gets the nearest spot, and is painted last
  const group = ({ candidate, index }, role, children) =>
    svg("g", { class: `${role} ${tone(candidate)}`, "data-candidate": index }, children);

  const shapes = marks.map((mark) => group(mark, "mark", drawShape(mark, small)));
  if (small) return svg("svg", { width, height, class: "marks small" }, shapes.reverse());

  const taken = marks.flatMap(({ from, to }) => (to ? [from, to] : [from]));
  const threads = [];
  const badges = marks.map((mark) => {
    const at = freeSpot(mark.from, taken, marks, width, height);
    taken.push(at);
    threads.push(group(mark, "thread", outlined("path", { d: `M${mark.from.x},${mark.from.y}L${at.x},${at.y}` })));
    return group(mark, "badge", [
      svg("circle", { cx: at.x, cy: at.y, r: BADGE_RADIUS }),
      svg("text", { x: at.x, y: at.y }, String(mark.index + 1)),
    ]);
  });
  return svg("svg", { width, height, class: "marks" }, threads, shapes.reverse(), badges);
}

// A white edge keeps a line visible on light and dark screens alike.
function outlined(tag, attributes) {
  return [svg(tag, { ...attributes, class: "edge" }), svg(tag, { ...attributes, class: "line" })];
}

function drawShape({ candidate, from, to }, small) {
  const unit = small ? 0.45 : 1;
  const centre = { cx: from.x, cy: from.y };
  const parts = [];
  if (to) {
    const angle = Math.atan2(to.y - from.y, to.x - from.x);
    const barb = (turn) => `${to.x - 13 * unit * Math.cos(angle + turn)},${to.y - 13 * unit * Math.sin(angle + turn)}`;
    const tip = `${to.x},${to.y}`;
    parts.push(...outlined("path", { d: `M${from.x},${from.y}L${tip}M${barb(0.5)}L${tip}L${barb(-0.5)}` }));
  }
  if (candidate.action.kind === "LongPress") {
    const side = 16 * unit;
    parts.push(...outlined("rect", { x: from.x - side / 2, y: from.y - side / 2, width: side, height: side, rx: 2 }));
  }
  if (candidate.ran) parts.push(...outlined("circle", { ...centre, r: 13 * unit }));
  return [...parts, svg("circle", { ...centre, r: 4.5 * unit, class: "point" })];
}

// The nearest spot that covers no point and no other number, and if possible no arrow.
function freeSpot(origin, taken, marks, width, height) {
  const reach = MARGIN - BADGE_RADIUS - 2;
  const inside = ({ x, y }) => x >= -reach && x <= width + reach && y >= -reach && y <= height + reach;
  const clear = (spot) => taken.every(({ x, y }) => Math.hypot(x - spot.x, y - spot.y) >= 2 * BADGE_RADIUS + 5);
  const offArrows = (spot) => marks.every(({ from, to }) => !to || distanceToLine(spot, from, to) > BADGE_RADIUS + 4);
  let fallback = null;
  for (let radius = 32; radius < Math.max(width, height); radius += 12) {
    const count = Math.round(radius / 2);
    for (let turn = 0; turn < count; turn++) {
      const angle = (2 * Math.PI * turn) / count - Math.PI / 4;
      const spot = { x: origin.x + radius * Math.cos(angle), y: origin.y + radius * Math.sin(angle) };
      if (!inside(spot) || !clear(spot)) continue;
      if (offArrows(spot)) return spot;
      fallback ??= spot;
    }
  }
  return fallback ?? origin;
}

function distanceToLine(point, from, to) {
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const along = clamp(((point.x - from.x) * dx + (point.y - from.y) * dy) / (dx * dx + dy * dy || 1), 0, 1);
  return Math.hypot(from.x + along * dx - point.x, from.y + along * dy - point.y);
}
