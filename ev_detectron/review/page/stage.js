// The photo and its labels, with zoom and pan. Points are in pixels of the photo unless they say.
const stage = {
  size: [1, 1],
  scale: 1,
  offset: [0, 0],
  labels: [],
  paths: new Map(),
  chips: new Map(),

  showPhoto(url, width, height) {
    this.size = [width, height];
    withAttributes(byId("photo"), { href: url, width, height });
    this.fit();
  },

  showLabels(labels) {
    // Small objects lie on top, and are found first.
    this.labels = [...labels].sort((a, b) => a.area - b.area);
    const drawn = (make) => new Map(this.labels.map((l) => [l.key, coloured(make(l), l.class)]));
    this.paths = drawn((label) => shape("path", { d: label.path }));
    this.chips = drawn((label) => element("span", {}, label.class));
    byId("shapes").replaceChildren(...[...this.paths.values()].reverse());
    byId("chips").replaceChildren(...this.chips.values());
    this.placeChips();
  },

  highlight(className, key) {
    for (const [own, path] of this.paths) path.classList.toggle(className, own === key);
  },

  // `groups` has a list of points for each of the classes "points", "outside" and "waiting".
  showPoints(groups) {
    const marks = Object.entries(groups).flatMap(([kind, points]) =>
      points.flatMap(([x, y]) => {
        const ends = { x1: x + 0.5, y1: y + 0.5, x2: x + 0.5, y2: y + 0.5 };
        return [shape("line", ends), shape("line", { ...ends, class: kind })];
      }),
    );
    byId("marks").replaceChildren(...marks);
  },

  showBox([x, y, width, height] = [0, 0, 0, 0]) {
    withAttributes(byId("drag"), { x, y, width, height });
  },

  labelAt([x, y]) {
    return this.labels.find((label) => this.paths.get(label.key).isPointInFill(new DOMPoint(x, y)));
  },

  // In pixels of the screen, from the stage's corner.
  placeOf({ clientX, clientY }) {
    const { left, top } = byId("stage").getBoundingClientRect();
    return [clientX - left, clientY - top];
  },

  pointOf(event) {
    return this.placeOf(event).map((at, axis) => (at - this.offset[axis]) / this.scale);
  },

  holds(point) {
    return point.every((at, axis) => at >= 0 && at < this.size[axis]);
  },

  get room() {
    return [byId("stage").clientWidth, byId("stage").clientHeight];
  },

  get fittingScale() {
    return Math.max(Math.min(...this.room.map((side, axis) => (side - 16) / this.size[axis])), 1e-3);
  },

  fit() {
    this.scale = this.fittingScale;
    this.pan([0, 0]);
  },

  zoom(factor, place = this.room.map((side) => side / 2)) {
    const least = this.fittingScale;
    const scale = Math.min(Math.max(this.scale * factor, least), Math.max(30, least));
    this.offset = this.offset.map((at, axis) => place[axis] - ((place[axis] - at) * scale) / this.scale);
    this.scale = scale;
    this.pan([0, 0]);
  },

  // A side that fits stays centred, and any other cannot leave the stage.
  pan(steps) {
    this.offset = this.room.map((side, axis) => {
      const spare = side - this.size[axis] * this.scale;
      const moved = Math.min(Math.max(this.offset[axis] + steps[axis], spare - 60), 60);
      return spare >= 0 ? spare / 2 : moved;
    });
    byId("world").setAttribute("transform", `translate(${this.offset}) scale(${this.scale})`);
    this.placeChips();
  },

  // Each name sits over its object's top. One that would cover another is left to the tooltip.
  placeChips() {
    const taken = [];
    const widths = new Map([...this.chips].map(([key, chip]) => [key, chip.offsetWidth]));
    for (const { key, top: point } of [...this.labels].reverse()) {
      const width = widths.get(key);
      const [x, y] = point.map((at, axis) => at * this.scale + this.offset[axis]);
      const [left, top] = [x - width / 2, y < -2 ? y - 18 : Math.max(y - 18, 0)];
      const free = taken.every(([l, t, w]) => left > l + w || l > left + width || Math.abs(top - t) >= 17);
      if (free) taken.push([left, top, width]);
      Object.assign(this.chips.get(key).style, { translate: `${left}px ${top}px`, opacity: +free });
    }
  },
};
