// Users' words enter the page as text nodes alone.
const byId = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token");
const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token })}`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes) {
  return withAttributes(document.createElementNS(byId("canvas").namespaceURI, tag), attributes);
}

function withAttributes(target, attributes) {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, value);
  return target;
}

// The model's classes and the added ones, each with an id and a name.
let classes = [];

const HUES = [235, 55, 150, 345, 100, 295, 190, 20, 125, 265];
// By class, its place among the hues in the open image.
let hues = new Map();

const usualHue = (name) => Math.max(classes.findIndex((known) => known.name === name), 0) % HUES.length;

// A class has its usual hue, unless another class of this image has taken that.
function reserveHues(names) {
  for (const name of names) {
    const free = HUES.map((_, step) => (usualHue(name) + step) % HUES.length);
    if (!hues.has(name)) hues.set(name, free.find((at) => ![...hues.values()].includes(at)) ?? free[0]);
  }
}

function coloured(target, name) {
  target.style.setProperty("--colour", `oklch(79% 0.17 ${HUES[hues.get(name) ?? usualHue(name)]})`);
  return target;
}

const dot = (name) => coloured(element("i", { className: "dot" }), name);

// The server's answer. An error has its message, and the request's `status`.
async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  let response;
  try {
    response = await fetch(address(path), body && { ...post, body: JSON.stringify(body) });
  } catch {
    throw new Error("The server has stopped, so that was not done. All that was shown is saved.");
  }
  const answer = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

let messageTimer;

// An error stays until the next thing that succeeds.
function say(text, { error = false } = {}) {
  Object.assign(byId("message"), { textContent: text, hidden: !text, className: error ? "error" : "" });
  clearTimeout(messageTimer);
  if (text && !error) messageTimer = setTimeout(say, 5000, "");
}
