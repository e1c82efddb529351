"use strict";
// Only one page of cards is in the document at a time. Users' words enter it as text nodes alone.
const PAGE = 24;
const byId = (id) => document.getElementById(id);
const { cards, gap } = JSON.parse(byId("data").textContent);
let shown = [];
let first = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function mark({ box: [left, top, right, bottom] }) {
  const made = element("mark", {});
  made.style.inset = [top, 1 - right, 1 - bottom, left].map((side) => `${100 * side}%`).join(" ");
  return made;
}

function picture(card) {
  if (!card.picture) return "";
  const image = () => element("img", { src: card.picture, alt: "", loading: "lazy" });
  if (!card.panel) return image();
  const [height, width] = card.panel;
  const layers = ["before", "after"].map((side) => {
    const layer = image();
    layer.style.width = `${(100 * (2 * width + gap)) / width}%`;
    return element("div", {}, layer, element("span", {}, side));
  });
  layers[1].append(...(card.suspects ?? []).map(mark));
  const handle = element("input", { type: "range", ariaLabel: "Before and after" });
  const slider = element("div", { className: "slider" }, ...layers, handle);
  slider.style.aspectRatio = `${width} / ${height}`;
  slider.style.width = `min(100%, ${(24 * width) / height}rem)`;
  handle.oninput = () => slider.style.setProperty("--at", `${handle.value}%`);
  // The exported labels are the right-hand layer, so that is what shows first.
  handle.value = 0;
  handle.oninput();
  return slider;
}

function article(card) {
  const lines = (texts, className = "") => texts.map((text) => element("div", { className }, text));
  const signed = (value) => (value === undefined ? [] : [(value > 0 ? "+" : "") + value.toFixed(1)]);
  const inWords = (reading) => {
    const count = reading.count ? `${reading.count} × ` : "";
    const meaning = `${reading.present ? count : "no "}${reading.class}`;
    return reading.words.toLowerCase() === reading.class ? meaning : `${reading.words} → ${meaning}`;
  };
  const readings = [...new Set(card.readings.map(inWords))];
  const dispute = (claim) =>
    `${claim.present ? "doubts" : "sees"} ${claim.name} (${Math.round(100 * claim.belief)}%)`;
  const plain = { unused: "The method has no use for this evidence.", fallback: "A step failed." };
  const { wrong, missed } = card.expected ?? {};
  const suspects = (card.suspects ?? []).map(({ name, score }) => `${name} ${Math.round(100 * score)}%`);
  const facts = {
    Checked: card.conditioning === "accepted" ? ["A person has accepted these labels."] : [],
    Expected: card.expected ? [`${wrong.toFixed(1)} wrong, ${missed.toFixed(1)} missed`] : [],
    Suspect: lines(suspects.length ? [suspects.join(", ")] : [], "suspect"),
    Evidence: lines(card.evidence),
    "Read as": lines(readings.length ? [readings.join("; ")] : []),
    Skipped: lines(card.skipped.length ? [card.skipped.join(", ")] : []),
    Plain: lines(card.conditioning in plain ? [plain[card.conditioning]] : []),
    Disputed: lines(card.disputed?.length ? [card.disputed.map(dispute).join("; ")] : [], "disputed"),
    Changes: card.changes.flatMap((change) => lines([change.text], change.verb)),
    Found: lines(card.caption ? [card.caption] : card.found.length ? [card.found.join(", ")] : []),
    Doubt: signed(card.doubt),
    Energy: signed(card.energy),
  };
  const rows = Object.entries(facts)
    .filter(([, content]) => content.length)
    .flatMap(([title, content]) => [element("dt", {}, title), element("dd", {}, ...content)]);
  const name = card.picture ? element("a", { href: card.picture }, card.name) : card.name;
  const parts = [element("h3", {}, name), picture(card), element("dl", {}, ...rows)];
  return element("article", { className: "box" }, ...parts);
}

function turnTo(start) {
  first = start;
  const page = shown.slice(first, first + PAGE);
  byId("cards").replaceChildren(...page.map(article));
  byId("position").textContent = page.length
    ? `${first + 1} to ${first + page.length} of ${shown.length}`
    : "No image fits.";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE >= shown.length;
}

function filter() {
  const [order, name, show] = ["order", "class", "show"].map((id) => byId(id).value);
  const search = byId("search").value.trim().toLowerCase();
  const fits = (card) => {
    if (show === "disputed") return card.disputed?.some((claim) => !name || claim.name === name);
    if (show === "suspect") return card.suspects?.some((label) => !name || label.name === name);
    const wanted = (change) =>
      (show === "changed" || change.verb === show) && (!name || change.classes.includes(name));
    return show ? card.changes.some(wanted) : !name || card.classes.has(name);
  };
  shown = cards.filter((card) => fits(card) && card.text.includes(search));
  if (order === "changes") shown.sort((a, b) => b.changes.length - a.changes.length);
  if (order === "name") shown.sort((a, b) => byName(a.name, b.name));
  turnTo(0);
}

const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const counts = new Map();
for (const card of cards) {
  card.text = [card.name, ...card.evidence, ...card.skipped].join("\n").toLowerCase();
  card.classes = new Set([
    ...card.found,
    ...card.changes.flatMap((change) => change.classes),
    ...card.readings.filter((reading) => reading.present).map((reading) => reading.class),
    ...(card.disputed ?? []).map((claim) => claim.name),
  ]);
  for (const name of card.classes) counts.set(name, (counts.get(name) ?? 0) + 1);
}
for (const name of [...counts.keys()].sort(byName)) {
  byId("class").append(new Option(`${name} (${counts.get(name)})`, name));
}
byId("filters").oninput = filter;
for (const [id, step] of [["previous", -PAGE], ["next", PAGE]]) {
  byId(id).onclick = () => {
    turnTo(first + step);
    byId("filters").scrollIntoView();
  };
}
filter();
