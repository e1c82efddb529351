// From keys, buttons and the mouse to the editor's actions.
const LEAST_DRAG = 5;

function withSelection(task) {
  editor.onImage(() => (editor.label ? task(editor.label) : say("Select an object first.")));
}

function toggleTool(tool) {
  editor.tool = editor.tool === tool ? "" : tool;
}

function selectNeighbour(step) {
  editor.onImage(() => {
    const keys = editor.listed.map((label) => label.key);
    const at = editor.label ? keys.indexOf(editor.selected) + step : Math.min(step, 0);
    editor.select(keys.at(at % keys.length) ?? null);
  });
}

const commands = {
  previous: () => editor.go(() => queue.beyond(-1)[0]),
  next: () => editor.go(() => queue.beyond(1)[0]),
  accept: () => editor.onImage(() => editor.accept()),
  reopen: () => editor.onImage(() => editor.isEditable || editor.act("reopen")),
  reset: () => editor.onImage(() => editor.act("reset")),
  undo: () => editor.run(() => editor.retrace("undo")),
  redo: () => editor.run(() => editor.retrace("redo")),
  delete: () => withSelection(({ key }) => editor.act("delete", { label: key })),
  inside: () => withSelection(() => toggleTool("inside")),
  outside: () => withSelection(() => toggleTool("outside")),
  new: () => editor.onImage(() => toggleTool("new")),
  deselect: () => editor.run(() => editor.select(null)),
  up: () => selectNeighbour(-1),
  down: () => selectNeighbour(1),
  fit: () => stage.fit(),
  zoomIn: () => stage.zoom(1.4),
  zoomOut: () => stage.zoom(1 / 1.4),
  hide: () => (byId("hide").ariaPressed = byId("stage").classList.toggle("bare")),
  captions: () => byId("captions").focus(),
  tags: () => byId("tags").focus(),
  learn: () => learning.start(),
  search: () => byId("search").select(),

  // The picker opens at once, even while the object is still being added, so no letter is lost.
  relabel() {
    if (!editor.label && !editor.tasks.length) return commands.paint();
    const picked = pickClass({ likely: classesInView() });
    editor.onImage(async () => {
      const name = await picked;
      const { label } = editor;
      if (name && label && name !== label.class) await editor.act("relabel", { label: label.key, class: name });
    });
  },

  async paint() {
    const name = await pickClass({ unnamed: "Any class: the model chooses", likely: classesInView() });
    if (name !== undefined) editor.run(() => (editor.paint = name));
  },

  export: () =>
    editor.run(async () => {
      byId("saving").textContent = "Exporting…";
      const { images, folder, notes } = await ask("/export", { accepted_only: byId("accepted-only").checked });
      byId("saving").textContent = "";
      say([`Exported ${images.toLocaleString("en")} image(s) to ${folder}.`, ...notes.slice(0, 3)].join(" "));
    }),
};

const KEYS = {
  arrowleft: "previous", arrowright: "next", arrowup: "up", arrowdown: "down", enter: "accept",
  escape: "deselect", delete: "delete", backspace: "delete", d: "delete", c: "relabel", a: "paint",
  n: "new", i: "inside", o: "outside", e: "captions", t: "tags", r: "reopen", u: "reset", z: "undo",
  y: "redo", h: "hide", x: "export", l: "learn",
  0: "fit", "+": "zoomIn", "=": "zoomIn", "-": "zoomOut", "/": "search",
};
// A key that is held down must not accept or delete what nobody has looked at.
const REPEATING = ["previous", "next", "up", "down", "zoomIn", "zoomOut"];
let spaceIsDown = false;

function setSpace(isDown) {
  spaceIsDown = isDown;
  byId("stage").classList.toggle("panning", isDown);
}

document.onkeydown = (event) => {
  const [key, field] = [event.key.toLowerCase(), event.target];
  if (document.querySelector("dialog[open]") || event.isComposing) return;
  if (field.matches("textarea, input:not([type=checkbox])")) {
    if (key === "escape") field.value = field.dataset.stored ?? field.value;
    if (key !== "escape" && (key !== "enter" || event.shiftKey)) return;
    event.preventDefault();
    field.blur();
    if (field.id === "search" && key === "enter") editor.go(() => queue.shown[0]);
    return;
  }
  // A control that was reached by Tab keeps its own keys.
  if (field.matches("button, select, input") && (key === " " || key === "enter" || field.matches("select"))) return;
  const command = key === "z" && event.shiftKey ? "redo" : KEYS[key];
  const isBrowsers = event.altKey || ((event.ctrlKey || event.metaKey) && !["undo", "redo"].includes(command));
  if (isBrowsers || (!command && key !== " ")) return;
  event.preventDefault();
  if (key === " ") setSpace(true);
  else if (!event.repeat || (REPEATING.includes(command) && !editor.tasks.length)) commands[command]();
};
document.onkeyup = (event) => event.key === " " && setSpace(false);
window.onblur = () => setSpace(false);
window.onresize = () => {
  stage.fit();
  queue.draw();
};
// Words that are typed but not yet sent, and actions that wait, would be lost.
window.onbeforeunload = (event) => {
  const isTyping = WORD_FIELDS.map(byId).some((field) => field.value !== (field.dataset.stored ?? ""));
  if (isTyping || editor.tasks.length) event.preventDefault();
};

for (const button of document.querySelectorAll("[data-command]")) {
  button.onclick = (event) => {
    if (event.detail) button.blur();
    commands[button.dataset.command]();
  };
}

function sendWords({ target }) {
  const [captions, tags, absent_tags] = WORD_FIELDS.map((id) => byId(id).value);
  const words = target.id === "captions" ? { captions } : { tags, absent_tags, tags_exhaustive: byId("tags_exhaustive").checked };
  if (target.value !== target.dataset.stored) editor.onImage(() => editor.act("describe", { words }));
}
for (const id of WORD_FIELDS) byId(id).onblur = sendWords;
byId("tags_exhaustive").onchange = sendWords;
for (const box of document.querySelectorAll("[type=checkbox]")) box.onclick = (event) => event.detail && box.blur();

byId("search").oninput = () => queue.filter();
for (const id of ["status-filter", "class-filter"]) {
  byId(id).onchange = () => {
    byId(id).blur();
    queue.filter();
    if (!queue.shown.includes(queue.current)) editor.go(() => queue.shown[0]);
  };
}
byId("queue").onscroll = () => queue.draw();
// The field must lose the focus, and so send its words, before another image is asked for.
byId("queue").addEventListener("pointerdown", () => document.activeElement.blur(), { capture: true });

let press = null;

function boxBetween(first, second) {
  const [from, to] = [Math.min, Math.max].map((pick) =>
    stage.size.map((side, axis) => Math.round(Math.min(Math.max(pick(first[axis], second[axis]), 0), side))),
  );
  return [...from, to[0] - from[0], to[1] - from[1]];
}

Object.assign(byId("stage"), {
  oncontextmenu: (event) => event.preventDefault(),
  onpointerleave: () => editor.hover(null),
  onpointercancel: () => (press = null),

  onpointerdown(event) {
    document.activeElement.blur();
    this.setPointerCapture(event.pointerId);
    const [place, pans] = [stage.placeOf(event), spaceIsDown || event.button === 1];
    press = { place, last: place, point: stage.pointOf(event), button: event.button, pans, drags: false };
  },

  onpointermove(event) {
    const [place, point] = [stage.placeOf(event), stage.pointOf(event)];
    if (!press) {
      const label = this.classList.contains("bare") ? null : stage.labelAt(point);
      editor.hover(label?.key);
      this.classList.toggle("pointing", Boolean(label) && !editor.tool);
      if (!label) return;
      const tooltip = Object.assign(byId("tooltip"), { hidden: false, textContent: `${label.class} ${editor.scoreOf(label)}` });
      tooltip.style.translate = `${Math.min(place[0] + 14, stage.room[0] - tooltip.offsetWidth)}px ${place[1] + 16}px`;
      return;
    }
    press.drags ||= Math.hypot(place[0] - press.place[0], place[1] - press.place[1]) > LEAST_DRAG;
    if (press.pans || (press.drags && press.button)) stage.pan(place.map((at, axis) => at - press.last[axis]));
    else if (press.drags && editor.isEditable) stage.showBox(boxBetween(press.point, point));
    press.last = place;
  },

  onpointerup(event) {
    const pressed = press;
    press = null;
    if (!pressed || pressed.pans || (pressed.drags && pressed.button)) return;
    if (!pressed.drags) {
      const tool = pressed.button === 2 || event.altKey ? "outside" : event.shiftKey ? "inside" : "";
      return editor.onImage(() => editor.click(pressed.point, tool));
    }
    const bbox = boxBetween(pressed.point, stage.pointOf(event));
    editor.onImage(() => bbox[2] && bbox[3] && editor.act("add", { bbox, class: editor.paint }));
  },
});
byId("stage").addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    // A touchpad's pinch comes as small steps with Ctrl.
    const steps = event.deltaY * (event.deltaMode ? 30 : event.ctrlKey && Math.abs(event.deltaY) < 50 ? 5 : 1);
    stage.zoom(Math.exp(-0.002 * steps), stage.placeOf(event));
  },
  { passive: false },
);

byId("locate-skip").onclick = () => byId("locate").close();
byId("locate-form").onsubmit = async (event) => {
  event.preventDefault();
  try {
    await ask("/photos", { folder: byId("locate-folder").value });
    byId("locate").close();
    document.activeElement.blur();
    editor.go(() => queue.current);
  } catch (error) {
    byId("locate-error").textContent = error.message;
  }
};

editor.run(async () => {
  await editor.load();
  const status = await ask("/learning");
  if (status.state === "running") learning.watch(status);
});
