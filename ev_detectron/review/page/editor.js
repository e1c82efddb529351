// The open image and the actions on it. Nothing is shown as done before the server has stored it.
const WORD_FIELDS = ["captions", "tags", "absent_tags"];
const SUSPECT_SCORE = 0.85;

const editor = {
  // The server's view of the open image, or null if its photo is missing.
  view: null,
  selected: null,
  // What a plain click does: "" to select or add, "new", "inside" or "outside".
  tool: "",
  // The class that new objects get, or null for the model's choice.
  paint: null,
  // Steps for undo and redo, which outlast a reload.
  steps: JSON.parse(sessionStorage.getItem(token) ?? '{ "undo": [], "redo": [] }'),
  tasks: [],
  preloaded: [],

  get label() {
    return this.view?.labels.find((label) => label.key === this.selected);
  },

  get isEditable() {
    return Boolean(this.view) && this.view.row.status !== "accepted";
  },

  // Input runs in the order in which it was given. After a failure, what waits behind it is dropped.
  async run(task) {
    if (this.tasks.push(task) > 1) return;
    document.body.classList.add("busy");
    try {
      for (; this.tasks.length; this.tasks.shift()) await this.tasks[0]();
    } catch (error) {
      if (error.status === 409) await this.open(queue.current).catch(() => {});
      this.tasks = [];
      byId("saving").textContent = "";
      say(error.message, { error: true });
    }
    document.body.classList.remove("busy");
    this.draw();
  },

  // As `run`, for input that was meant for the image that is shown now.
  onImage(task) {
    const row = queue.current;
    this.run(() => this.view && queue.current === row && task());
  },

  go(choose) {
    this.run(() => choose() && this.open(choose()));
  },

  async load() {
    const folder = await ask("/folder");
    classes = folder.classes;
    byId("accepted-only").checked = folder.accepted_only;
    queue.load(folder.queue);
    await this.open(queue.byName.get(sessionStorage.getItem(`${token} image`)) ?? queue.waiting[0] ?? queue.rows[0]);
  },

  async open(row) {
    const photoOf = ({ index }) => Object.assign(new Image(), { src: address("/photo", { image: index }) });
    const later = queue.shown.filter((other) => other.index > row.index && other.status !== "accepted");
    const next = later.slice(0, 2);
    const view = await ask("/open", { name: row.name, next: next.map(({ name }) => name) });
    const photo = view.missing ? null : photoOf(row);
    await photo?.decode().catch(() => {
      throw new Error(`The photo of ${row.name} cannot be shown.`);
    });
    queue.select(row.name);
    sessionStorage.setItem(`${token} image`, row.name);
    Object.assign(this, { selected: null, tool: "" });
    byId("name").textContent = byId("name").title = row.name;
    byId("saving").textContent = "";
    say("");
    stage.showPhoto(photo?.src ?? "", view.width ?? 0, view.height ?? 0);
    this.show(photo && view, { isNew: true });
    if (photo) this.preloaded = next.map(photoOf);
    else askForPhotos(view);
  },

  show(view, { isNew = false } = {}) {
    this.view = view;
    if (view) {
      classes = view.classes;
      queue.update(view.row);
    }
    for (const field of WORD_FIELDS.map(byId)) {
      field.dataset.stored = view?.[field.id] ?? "";
      if (isNew || field !== document.activeElement) field.value = field.dataset.stored;
    }
    byId("tags_exhaustive").checked = view?.tags_exhaustive;
    const doubts = (view?.disputed ?? []).map(({ name, present }) => `${present ? "doubts" : "sees"} ${name}`);
    const notes = [
      view?.skipped.length && `No class: ${view.skipped.join(", ")}.`,
      doubts.length && `The model ${doubts.join(", ")}.`,
    ];
    byId("notes").textContent = notes.filter(Boolean).join("\n");
    if (isNew) hues = new Map();
    reserveHues(classesInView());
    stage.showLabels(view?.labels ?? []);
    byId("objects").replaceChildren(...this.listed.map((label) => this.listItem(label)));
    byId("count").textContent = view?.labels.length ?? "";
    this.hover(null);
    this.select(this.selected);
  },

  get listed() {
    const labels = [...(this.view?.labels ?? [])];
    return labels.sort((a, b) => a.class.localeCompare(b.class) || a.bbox[0] - b.bbox[0]);
  },

  scoreOf(label) {
    return label.checked || !this.isEditable ? "checked" : `${Math.round(100 * label.score)}%`;
  },

  listItem(label) {
    const score = this.scoreOf(label);
    const className = score === "checked" ? score : label.score < SUSPECT_SCORE ? "suspect" : "";
    const parts = [dot(label.class), element("span", {}, label.class), element("small", { className }, score)];
    const item = element("li", {}, ...parts);
    item.dataset.key = label.key;
    item.onclick = () => this.onImage(() => this.select(label.key));
    item.onpointerenter = () => this.hover(label.key);
    item.onpointerleave = () => this.hover(null);
    return item;
  },

  hover(key) {
    stage.highlight("hovered", key);
    for (const item of byId("objects").children) item.classList.toggle("hovered", item.dataset.key === key);
    if (!key) byId("tooltip").hidden = true;
  },

  select(key) {
    this.selected = key;
    if (!key) this.tool = "";
    this.draw();
    byId("objects").querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  },

  draw() {
    const { label, isEditable, view } = this;
    stage.highlight("selected", label?.key);
    stage.showPoints(label ? { points: label.points, outside: label.outside } : {});
    stage.showBox();
    for (const item of byId("objects").children) item.ariaSelected = item.dataset.key === label?.key;
    const enabled = {
      ...Object.fromEntries([...WORD_FIELDS, "tags_exhaustive", "new"].map((id) => [id, isEditable])),
      ...Object.fromEntries(["relabel", "delete", "inside", "outside"].map((id) => [id, isEditable && label])),
      accept: view,
      reset: isEditable && view.row.status === "corrected",
      undo: this.steps.undo.length,
      redo: this.steps.redo.length,
    };
    for (const [id, isOn] of Object.entries(enabled)) byId(id).disabled = !isOn;
    for (const id of ["new", "inside", "outside"]) byId(id).ariaPressed = this.tool === id;
    const isAccepted = view?.row.status === "accepted";
    byId("reopen").hidden = !isAccepted;
    byId("accept").firstChild.textContent = isAccepted ? "Next to check" : "Accept";
    byId("stage").classList.toggle("accepted", isAccepted);
    byId("paint-class").textContent = this.paint ?? "Any class";
    byId("paint").title = "The class that new objects get";
    const hints = {
      new: "Click to add an object, even on top of another.",
      inside: "Click where the mask should grow. Esc ends it.",
      outside: "Click where the mask should shrink. Esc ends it.",
      "": label
        ? "Shift-click grows the mask. Right-click shrinks it."
        : "Click or drag to add an object. Click one to select it.",
    };
    byId("hint").textContent = isAccepted ? "Accepted. These labels stay as they are." : view ? hints[this.tool] : "";
  },

  async send(action, details, revision = this.view.revision) {
    byId("saving").textContent = "Working…";
    const view = await ask("/act", { name: queue.current.name, revision, action, ...details });
    this.selected = view.selected ?? null;
    if (this.tool === "new") this.tool = "";
    this.show(view);
    byId("saving").textContent = "Saved";
    say("");
  },

  async act(action, details = {}) {
    if (!this.isEditable && action !== "reopen") throw new Error("This image is accepted. R reopens it.");
    const before = this.view.revision;
    await this.send(action, details);
    if (this.view.revision === before) return;
    const step = { name: queue.current.name, before, after: this.view.revision };
    this.keepSteps({ undo: [...this.steps.undo.slice(-199), step], redo: [] });
  },

  // `way` is "undo" or "redo".
  async retrace(way) {
    const step = this.steps[way].at(-1);
    if (!step) return;
    if (queue.current.name !== step.name) await this.open(queue.byName.get(step.name));
    const [other, from, to] = way === "undo" ? ["redo", step.after, step.before] : ["undo", step.before, step.after];
    const rest = this.steps[way].slice(0, -1);
    try {
      await this.send("restore", { earlier: to }, from);
    } catch (error) {
      // A step that another tab has built on would block all earlier ones.
      if ([400, 409].includes(error.status)) this.keepSteps({ ...this.steps, [way]: rest });
      throw error;
    }
    this.keepSteps({ [way]: rest, [other]: [...this.steps[other], step] });
  },

  keepSteps(steps) {
    this.steps = steps;
    sessionStorage.setItem(token, JSON.stringify(steps));
  },

  async accept() {
    if (this.isEditable) await this.act("accept");
    const [next] = queue.waiting;
    if (next) await this.open(next);
    else say("Every image in this list is accepted. X exports them.");
  },

  // A click with the tool in hand, or with the `tool` that its button or Shift stands for.
  click(point, tool) {
    tool = tool || this.tool;
    const pixel = point.map(Math.floor);
    const hit = stage.labelAt(point);
    if (!stage.holds(point)) return this.select(null);
    if (!tool && (hit || !this.isEditable)) return this.select(hit?.key ?? null);
    stage.showPoints({ waiting: [pixel] });
    if (!tool || tool === "new") return this.act("add", { points: [pixel], class: this.paint });
    const label = this.label ?? (tool === "outside" && hit);
    if (!label) throw new Error("Select an object first, and then repair its mask.");
    return this.act(tool, { label: label.key, point: pixel });
  },
};

const classesInView = () => editor.view?.labels.map((label) => label.class) ?? [];

function askForPhotos({ missing, guess }) {
  byId("locate-reason").textContent = missing;
  byId("locate-folder").value = guess;
  byId("locate-error").textContent = "";
  say(missing, { error: true });
  if (!byId("locate").open) byId("locate").showModal();
}
