// The list of images. Only the rows in view are in the document.
const ROW_HEIGHT = 28;

const queue = {
  rows: [],
  byName: new Map(),
  // The rows that passed the filters when those were last set, so that none vanishes under a click.
  shown: [],
  current: null,

  load(rows) {
    this.rows = rows.map((row, index) => ({ ...row, index }));
    this.byName = new Map(this.rows.map((row) => [row.name, row]));
    this.listClasses();
    this.filter();
  },

  update(row) {
    Object.assign(this.byName.get(row.name), row);
    this.listClasses();
    this.draw();
  },

  listClasses() {
    const select = byId("class-filter");
    const [chosen, counts] = [select.value, new Map()];
    for (const id of this.rows.flatMap((row) => row.classes)) counts.set(id, (counts.get(id) ?? 0) + 1);
    const options = classes
      .filter(({ id }) => counts.has(id) || `${id}` === chosen)
      .sort((a, b) => a.name.localeCompare(b.name))
      .map(({ id, name }) => new Option(`${name} (${counts.get(id) ?? 0})`, id));
    select.replaceChildren(new Option("All classes", ""), ...options);
    select.value = chosen;
  },

  filter() {
    const [status, id] = [byId("status-filter").value, byId("class-filter").value];
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const hasStatus = (row) =>
      ({ "": true, open: row.status !== "accepted", disputed: row.disputed })[status] ?? row.status === status;
    this.shown = this.rows.filter((row) => {
      const text = `${row.name}\n${row.text}`.toLowerCase();
      return hasStatus(row) && (!id || row.classes.includes(+id)) && words.every((word) => text.includes(word));
    });
    byId("queue").scrollTop = 0;
    this.draw();
  },

  // The shown rows after the current one, or before it with the nearest first.
  beyond(step) {
    const rows = this.shown.filter((row) => step * (row.index - (this.current?.index ?? -1)) > 0);
    return step > 0 ? rows : rows.reverse();
  },

  // The rows that are left to check, from the current one on and then from the top.
  get waiting() {
    return [...this.beyond(1), ...this.beyond(-1).reverse()].filter((row) => row.status !== "accepted");
  },

  select(name) {
    this.current = this.byName.get(name);
    const list = byId("queue");
    const top = this.shown.indexOf(this.current) * ROW_HEIGHT;
    if (top >= 0 && (top < list.scrollTop || top > list.scrollTop + list.clientHeight - 3 * ROW_HEIGHT)) {
      list.scrollTop = top - list.clientHeight / 3;
    }
    this.draw();
  },

  draw() {
    const list = byId("queue");
    byId("rows").style.height = `${this.shown.length * ROW_HEIGHT}px`;
    const first = Math.floor(list.scrollTop / ROW_HEIGHT);
    const inView = this.shown.slice(first, first + 2 + list.clientHeight / ROW_HEIGHT);
    const lines = inView.map((row, place) => {
      const properties = { className: `row ${row.status}`, title: row.name, ariaCurrent: row === this.current };
      const line = element("div", properties, element("i", { className: "dot" }), element("span", {}, row.name));
      line.style.top = `${(first + place) * ROW_HEIGHT}px`;
      line.onpointerdown = () => editor.go(() => row);
      return line;
    });
    const none = element("p", { className: "row faint" }, "No image fits.");
    byId("rows").replaceChildren(...(this.shown.length ? lines : [none]));

    const accepted = this.rows.filter((row) => row.status === "accepted").length;
    const [done, all, shown] = [accepted, this.rows.length, this.shown.length].map((n) => n.toLocaleString("en"));
    Object.assign(byId("progress"), { max: this.rows.length, value: accepted });
    byId("progress-text").textContent = `${done} of ${all} accepted`;
    const place = this.shown.indexOf(this.current) + 1;
    byId("position").textContent = place ? `${place.toLocaleString("en")} of ${shown}` : "";
  },
};
