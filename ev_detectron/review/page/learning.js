// The learn button. The server works in the background, and the page asks how far it is.
const POLL_MILLISECONDS = 1000;

const learning = {
  isWatched: false,

  start() {
    editor.run(async () => this.watch(await ask("/learn", {})));
  },

  async watch(status) {
    if (this.isWatched || status.state === "idle") return;
    this.isWatched = true;
    try {
      for (; status.state === "running"; status = await ask("/learning")) {
        this.draw(status);
        await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
      }
      if (status.text) editor.run(() => this.finish(status));
    } catch (error) {
      say(error.message, { error: true });
    }
    this.isWatched = false;
    this.draw({});
  },

  draw({ stage, done, total }) {
    byId("learn").disabled = Boolean(stage);
    byId("learning").hidden = !stage;
    byId("learning-stage").textContent = stage ?? "";
    Object.assign(byId("learning-progress"), { max: total ?? 1, value: done ?? 0 });
  },

  async finish({ state, text }) {
    if (state === "done") {
      // The steps were made with another model's labels.
      editor.keepSteps({ undo: [], redo: [] });
      await editor.load();
    }
    byId("learned-title").textContent = state === "done" ? "What was learned" : "Learning did not finish";
    byId("learned-text").textContent = text;
    byId("learned").showModal();
  },
};
