// The class picker. Classes that were used lately, or are in the image, come first.
const recentClasses = [];

// Resolves to a name, to null for the `unnamed` choice, or to undefined if it is cancelled.
function pickClass({ unnamed, likely }) {
  const [dialog, search, list] = ["picker", "picker-search", "picker-list"].map(byId);
  const fold = (text) => text.toLowerCase().replace(/[\s_-]+/g, " ").trim();
  const all = classes.map(({ name }) => name).sort((a, b) => a.localeCompare(b));
  const names = [...new Set([...recentClasses, ...likely, ...all])];
  let choices = [];
  let at = 0;

  return new Promise((resolve) => {
    function finish(choice) {
      if (choice?.name) recentClasses.unshift(choice.name);
      resolve(choice?.name);
      dialog.close();
      document.activeElement.blur();
    }

    function draw() {
      const items = choices.map((choice, index) => {
        const properties = { role: "option", ariaSelected: index === at, onclick: () => finish(choice) };
        const parts = choice.text ? [element("span", {}, choice.text)] : [dot(choice.name), element("span", {}, choice.name)];
        return element("li", properties, ...parts);
      });
      list.replaceChildren(...items);
      items[at]?.scrollIntoView({ block: "nearest" });
    }

    search.oninput = () => {
      const [typed, folded] = [search.value.trim(), fold(search.value)];
      const rank = (name) => (fold(name) === folded ? 0 : fold(name).startsWith(folded) ? 1 : 2);
      const found = names.filter((name) => fold(name).includes(folded)).sort((a, b) => rank(a) - rank(b));
      // "Sofa" finds the couch, before it can become a second class for one thing.
      const synonymous = classes.filter(({ synonyms }) => typed && synonyms.some((word) => fold(word).startsWith(folded)));
      choices = [...new Set([...found, ...synonymous.map(({ name }) => name)])].map((name) => ({ name }));
      if (!typed && unnamed) choices.unshift({ name: null, text: unnamed });
      if (typed && found.every(rank)) choices.push({ name: typed, text: `New class: ${typed}` });
      at = 0;
      draw();
    };
    search.onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step && event.key !== "Enter") return;
      // The page would take this Enter for accepting the image.
      event.preventDefault();
      event.stopPropagation();
      if (!step) return finish(choices[at]);
      at = (at + step + choices.length) % choices.length;
      draw();
    };
    dialog.oncancel = () => resolve(undefined);
    dialog.onclick = (event) => event.target === dialog && finish();
    search.value = "";
    dialog.showModal();
    search.oninput();
  });
}
