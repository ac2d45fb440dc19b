import { publish, takeOver } from "./actions.js";
import { ask, newest } from "./api.js";
import { button, debounced, field, fill, h, openDialog, select } from "./dom.js";
import { bundleOptions, counted, diffView, failure, prose, tag } from "./parts.js";

// Text that the console has not confirmed, by product and definition. It outlasts a visit to another view.
export const unsaved = new Map();

export function draftsView(app, wanted) {
  const list = h("nav.list", { "aria-label": "Definitions" });
  const pane = h("section");
  const published = () => app.product.definitions.filter((each) => holders(app, each.name).length);
  const first = wanted || app.product.drafts[0] || published().find((each) => each.owner === "operator")?.name;
  const name = first || published()[0]?.name;
  let editor = null;
  let owner = null;

  function update() {
    const link = (each) =>
      h(
        "a",
        { href: `#drafts/${encodeURIComponent(each.name)}`, "aria-current": each.name === name, "data-key": each.name },
        h("span", each.name),
        app.product.drafts.includes(each.name) && tag("draft", "warn"),
        tag(each.owner, each.owner === "operator" ? "info" : "quiet"),
      );
    fill(list, published().map(link));
    const chosen = published().find((each) => each.name === name);
    if (!chosen) fill(pane, h("p.dim", "No published bundle has a definition to show here."));
    else if (chosen.owner !== owner) editor = editorOf(app, chosen, pane);
    else editor.update();
    owner = chosen?.owner;
  }

  update();
  const head = h("div.head", h("h1", "Drafts"), h("span.dim", "Kept on this machine. Nothing serves a draft."));
  return { element: [head, h("div.split", list, pane)], update, leave: () => editor?.flush() };
}

const holders = (app, name) => app.product.bundles.filter((bundle) => bundle.members.includes(name));

function editorOf(app, { name, owner }, pane) {
  const product = app.product.name;
  const key = `${product} ${name}`;
  const editable = owner === "operator" && app.writes;
  const [texts, review, behind] = [h("div"), h("div", { "aria-live": "polite" }), h("div")];
  const state = h("span.dim", { role: "status" });
  let picked = null;
  const bundle = select([], null, async () => {
    picked = bundle.value;
    await flush();
    load();
  });
  const about = () => ({ product, definition: name, bundle: bundle.value });
  const publishing = button("Publish…", () => publish(app, name, bundle.value), { kind: "primary" });
  const discarding = button("Discard draft", askToDiscard);
  const latest = newest();
  const soon = debounced(save, 300);
  let areas = {};
  let version = null;
  let drafted = false;
  let seen = null;
  let keystrokes = 0;
  let failed = false;
  // The revisions that this text may overwrite: the one that it began from, and its own.
  let replaces = [];
  // Saves go one after another, so that the last text typed is the last one written.
  let saving = Promise.resolve();

  function save() {
    const text = unsaved.get(key);
    if (!text) return saving;
    const body = { ...about(), version: text.version, files: text.files, revision: crypto.randomUUID() };
    const mine = keystrokes;
    saving = saving.then(async () => {
      // A save that gets no answer may have been made.
      replaces.push(body.revision);
      const answer = await ask("save", { ...body, replaces });
      if (!answer.error) replaces.splice(0, replaces.length - 1);
      if (mine !== keystrokes) return;
      failed = Boolean(answer.error);
      if (!failed && unsaved.get(key) === text) unsaved.delete(key);
      if (answer.error?.code === "conflict") return askWhich(answer.error);
      fill(state, answer.error ? "Not checked, and perhaps not saved" : `Draft saved; it began from version ${version}`);
      show(answer);
      if (!failed && !app.product.drafts.includes(name)) app.refresh();
    });
    return saving;
  }

  function askWhich(error) {
    async function keepMine() {
      const { draft } = await ask("source", about());
      if (draft) replaces.push(draft.revision);
      typed();
    }
    function takeTheirs() {
      unsaved.delete(key);
      failed = false;
      load();
    }
    fill(state, "Not saved");
    fill(review, failure(error), h("div.row", button("Save this text over it", keepMine), button("Load the other text", takeTheirs)));
  }

  const flush = () => soon.now() ?? saving;

  function typed() {
    const files = Object.fromEntries(Object.entries(areas).map(([path, area]) => [path, area.value]));
    unsaved.set(key, { version, files, replaces });
    drafted = publishing.disabled = true;
    keystrokes += 1;
    latest.forget();
    fill(state, "Saving…");
    soon();
  }

  function show(answer) {
    discarding.disabled = !drafted;
    publishing.disabled = !(drafted && answer.diff?.changes.length && answer.version === version);
    if (answer.error) return fill(review, failure(answer.error));
    const finding = (each) =>
      h(
        `div.box.${each.severity === "error" ? "bad" : "warn"}`,
        h("p", h("strong", each.rule), " ", place(each), " ", each.message),
        each.hint && h("p", prose(each.hint)),
      );
    const keep = () => {
      version = answer.version;
      typed();
    };
    fill(
      behind,
      editable &&
        answer.version !== version &&
        h(
          "div.box.warn",
          h("p", `This draft began from version ${version}, and version ${answer.version} is published now. `),
          h("p", "The diff shows what your text would change in that one, and so what it would undo."),
          button(`Go on from version ${answer.version}`, keep),
        ),
    );
    fill(
      review,
      h("h3", answer.findings.length ? `Lint: ${counted(answer.findings.length, "finding")}` : "Lint finds nothing"),
      answer.findings.map(finding),
      drafted && answer.diff && [h("h3", "What the draft changes"), diffView(answer.diff)],
    );
  }

  function place({ path, line }) {
    const area = areas[path];
    const go = () => {
      const lines = area.value.split("\n");
      const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
      area.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
      area.focus();
    };
    return area ? button(`line ${line}`, go, { kind: "link" }) : h("code", `${path}:${line}`);
  }

  async function load() {
    const answer = await latest("source", about());
    if (!answer) return;
    const left = unsaved.get(key);
    if (answer.error) {
      seen = null;
      if (!left) return show(answer);
    }
    const draft = left ?? answer.draft;
    replaces = left?.replaces ?? (draft ? [draft.revision] : []);
    drafted = Boolean(draft) && owner === "operator";
    version = drafted ? draft.version : answer.version;
    const area = (value) => {
      const rows = Math.min(28, Math.max(12, value.split("\n").length + 2));
      return h("textarea.source", { value, rows, spellcheck: false, readOnly: !editable, oninput: typed });
    };
    const files = Object.entries(drafted ? draft.files : (answer.files ?? {}));
    areas = Object.fromEntries(files.map(([path, text]) => [path, area(text)]));
    fill(texts, Object.entries(areas).map(([path, each]) => field(path, each)));
    if (left && drafted) return typed();
    fill(state, drafted ? `Draft saved; it began from version ${version}` : version && `Version ${version}, as published`);
    show(answer);
    if (draft && !drafted) {
      const kept = Object.entries(draft.files).map(([path, text]) => field(`Your draft of ${path}`, area(text)));
      fill(behind, h("details", h("summary", "You have a draft from when operators owned this"), kept));
    }
  }

  function askToDiscard() {
    async function discard() {
      soon.cancel();
      await saving;
      const answer = await ask("discard", about());
      dialog.close();
      if (answer.error) return show(answer);
      unsaved.delete(key);
      failed = false;
      await Promise.all([load(), app.refresh()]);
    }
    const dialog = openDialog(
      `Discard the draft of ${name}?`,
      h("div.foot", button("Keep it", () => dialog.close()), button("Discard", discard, { kind: "danger" })),
    );
  }

  /** Text that is being typed is never replaced. */
  function update() {
    const choices = holders(app, name);
    fill(bundle, [...select(bundleOptions(choices), picked).children]);
    bundle.value = choices.some((each) => each.digest === picked) ? picked : choices[0].digest;
    const now = `${bundle.value} ${app.product.definitions.find((each) => each.name === name).version}`;
    const gone = drafted && !app.product.drafts.includes(name);
    if (failed) save();
    else if (!(drafted && unsaved.has(key)) && (now !== seen || gone)) load();
    seen = now;
  }

  publishing.disabled = discarding.disabled = true;
  fill(
    pane,
    h("div.head", h("h2", name), state),
    owner === "code" && howToTakeOver(app, name),
    h("div.form", field("In bundle", bundle), editable && [publishing, h("a.button", { href: `#playground/${encodeURIComponent(name)}` }, "Try it"), discarding]),
    behind,
    h("div.pair.editor", texts, review),
  );
  update();
  return { update, flush };
}

const howToTakeOver = (app, name) =>
  h(
    "div.box",
    h("p", "Code owns this, so it changes in Git. To edit it here, a publisher hands it to operators:"),
    h("p", h("code.command", `catalogctl own ${app.product.name} ${name} --by operator`)),
    app.product.roles.includes("publisher") && button("Take over…", () => takeOver(app, name)),
  );
