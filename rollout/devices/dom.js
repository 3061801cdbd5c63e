// The visible elements of the page, in reading order. Runs inside it.
function (skip, listenersOf) {
  const GRID = 6;
  const TAGS = {A: "link", BUTTON: "button", SUMMARY: "button", SELECT: "menu", TEXTAREA: "field"};
  const INPUTS = {checkbox: "checkbox", radio: "radio", range: "slider"};
  for (const type of ["button", "submit", "reset", "image", "file", "color"]) INPUTS[type] = "button";
  const ARIA = {textbox: "field", searchbox: "field", combobox: "menu", menuitem: "button", option: "button"};
  for (const role of ["button", "checkbox", "radio", "switch", "tab", "link", "slider"]) ARIA[role] = role;

  const tidy = text => (text || "").replace(/\s+/g, " ").trim().toWellFormed();
  const style = node => getComputedStyle(node);
  const isShown = node =>
    !(skip && node.matches(skip)) && node.ariaHidden !== "true" && style(node).display !== "none" &&
    style(node).opacity !== "0";

  function declaredRole(node) {
    if (Object.hasOwn(ARIA, node.role)) return ARIA[node.role];
    if (node.tagName === "INPUT") return INPUTS[node.type] || "field";
    if (node.isContentEditable && !node.parentElement.isContentEditable) return "field";
    return node.role === "presentation" ? undefined : TAGS[node.tagName];
  }

  function takesClicks(node) {
    if (node.control || node === document.body) return false;
    const box = node.getBoundingClientRect();
    // A listener on all of the page serves its parts, and says nothing of which.
    if (box.width * box.height > 0.8 * innerWidth * innerHeight) return false;
    const points = each => style(each).cursor === "pointer";
    return Boolean(listenersOf(node).click || (points(node) && !points(node.parentElement)));
  }

  function holdsControls(node, role) {
    const isControl = child => declaredRole(child) || (!role && takesClicks(child));
    return [...node.children].some(child => isShown(child) && (isControl(child) || holdsControls(child, role)));
  }

  // The part of these rectangles that a finger can reach, so that a touch at its centre lands on the node.
  function reachable(node, rectangles) {
    const hits = (x, y) => {
      const top = document.elementFromPoint(Math.floor(x), Math.floor(y));
      return node.contains(top) || top?.control === node || (style(node).pointerEvents === "none" && top?.contains(node));
    };
    if (style(node).visibility !== "visible") return null;
    for (const whole of rectangles) {
      const left = Math.max(0, Math.ceil(whole.left)), right = Math.min(innerWidth, Math.floor(whole.right)) - 1;
      const top = Math.max(0, Math.ceil(whole.top)), bottom = Math.min(innerHeight, Math.floor(whole.bottom)) - 1;
      if (right < left || bottom < top) continue;
      if (hits((left + right) / 2, (top + bottom) / 2)) return [left, top, right, bottom];
      const along = (low, high) => Array.from({length: GRID}, (_, i) => Math.round(low + (high - low) * i / (GRID - 1)));
      const free = along(left, right).flatMap(x => along(top, bottom).map(y => [x, y])).filter(point => hits(...point));
      if (!free.length) continue;
      const xs = free.map(point => point[0]), ys = free.map(point => point[1]);
      const box = [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
      return hits((box[0] + box[2]) / 2, (box[1] + box[3]) / 2) ? box : [...free[0], ...free[0]];
    }
    return null;
  }

  // Like screen readers, this takes a label just before a control for its own, even if the page does not say so.
  function labelsOf(node) {
    const before = node.previousElementSibling;
    if (node.labels?.length) return [...node.labels];
    return node.matches("input, textarea, select") && before?.tagName === "LABEL" && !before.control ? [before] : [];
  }

  function description(node) {
    const named = (node.getAttribute("aria-labelledby") || "").split(/\s+/).map(id => document.getElementById(id));
    const words = nodes => nodes.map(each => each?.innerText || "").join(" ");
    const given = name => node.getAttribute(name);
    const icon = node.querySelector("[alt], [aria-label]");
    const sources = [words(named), node.ariaLabel, words(labelsOf(node)), ...["placeholder", "alt", "title"].map(given)];
    return [...sources, icon?.alt, icon?.ariaLabel].map(tidy).find(Boolean) || "";
  }

  function content(node, role) {
    if (node.type === "password") return "*".repeat(node.value.length);
    if (node.tagName === "SELECT") return tidy([...node.selectedOptions].map(option => option.text).join(", "));
    if (!node.matches("input, textarea")) return tidy(node.innerText ?? node.textContent);
    return role === "checkbox" || role === "radio" ? "" : node.value.toWellFormed();
  }

  function states(node) {
    const all = {
      clickable: true,
      checked: node.checked || node.ariaChecked === "true" || node.ariaPressed === "true",
      selected: node.ariaSelected === "true",
      expanded: node.ariaExpanded === "true",
      collapsed: node.ariaExpanded === "false",
      focused: node === document.activeElement,
      disabled: node.matches(":disabled") || node.ariaDisabled === "true",
      password: node.type === "password",
    };
    return Object.keys(all).filter(name => all[name]);
  }

  const scrolls = node =>
    (node.scrollHeight > node.clientHeight + 1 && /auto|scroll/.test(style(node).overflowY)) ||
    (node.scrollWidth > node.clientWidth + 1 && /auto|scroll/.test(style(node).overflowX));
  const controls = [...document.querySelectorAll("input, textarea, select")];
  const labels = new Set(controls.filter(node => node.checkVisibility({opacityProperty: true})).flatMap(labelsOf));
  const found = [];
  let run = null;  // text that more inline text may join

  function add(node, element) {
    const box = reachable(node, node.getClientRects());
    if (box) found.push({...element, box});
    run = null;
  }

  function addText(node, clickable) {
    const range = document.createRange();
    range.selectNodeContents(node);
    const box = node.data.trim() && reachable(node.parentElement, range.getClientRects());
    if (run && (box || !node.data.trim())) run.text += node.data;
    else if (box) found.push(run = {role: "text", box, text: node.data, state: clickable ? ["clickable"] : []});
  }

  function visit(node, clickable, inLabel) {
    if (node.nodeType === Node.TEXT_NODE && !inLabel) addText(node, clickable);
    if (node.nodeType !== Node.ELEMENT_NODE || !isShown(node)) return;
    const role = declaredRole(node), works = role || takesClicks(node);
    if (works && !holdsControls(node, role)) {
      const state = states(node), text = content(node, role), label = description(node);
      return add(node, {role: role || "button", text, description: label === text ? "" : label, state});
    }
    if (node.matches("img, svg, [role=img]") && description(node)) {
      return add(node, {role: "image", description: description(node), state: clickable ? ["clickable"] : []});
    }
    if (node !== document.body && scrolls(node)) {
      add(node, {role: "list", description: tidy(node.ariaLabel), state: ["scrollable"]});
    }
    const breaks = works || node.tagName === "BR" || style(node).display !== "inline";
    if (breaks) run = null;
    for (const child of node.childNodes) visit(child, clickable || works || node.control, inLabel || labels.has(node));
    if (breaks) run = null;
  }

  visit(document.body, false, false);
  return found.map(element => element.role === "text" ? {...element, text: tidy(element.text)} : element);
}
