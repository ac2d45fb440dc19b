// Shows the texts that are not the draft on screen, and asks before one takes its place.
import { ask, newest } from "./api.js";
import { button, disclosure, fill, h, openDialog, redraw } from "./dom.js";
import { counted, failedRead, failure, warnings, when } from "./parts.js";

const CAUSES = {
  discarded: "Discarded",
  replaced: "Replaced by another text",
  published: "Published",
  "not-saved": "Typed while another page had changed the draft",
};

/** `marked` has, for each file, the indexes of the lines that stand out. */
export function textView(files, marked = {}) {
  return Object.entries(files).map(([path, text]) => {
    const differing = new Set(marked[path]);
    const lines = text.split("\n").map((line, index) => (differing.has(index) ? h("mark", `${line}\n`) : `${line}\n`));
    return [Object.keys(files).length > 1 && h("code", path), h("pre.whole-text", { tabIndex: 0, role: "group", "aria-label": path }, lines)];
  });
}

export function scrollToMarks(element) {
  element.querySelectorAll("pre.whole-text").forEach((each) => (each.scrollTop = (each.querySelector("mark")?.offsetTop ?? 0) - 60));
}

export function conflictView({ here, there }, keepMine, takeOther) {
  const side = (title, { draft, marked }, choice) => h("section", { "aria-label": title }, h("h3", title), textView(draft.files, marked), h("p", choice));
  return h(
    "div.box.warn",
    h("h2", { tabIndex: -1, "data-key": "conflict" }, "Another page has changed this draft"),
    h("p", "Which text should be the draft? The lines that differ are marked. The one that you do not choose is kept under Earlier texts."),
    h(
      "div.pair",
      side("This page's text", here, button("Keep this page's text", keepMine)),
      side("The other page's text", there, button("Take the other text", takeOther)),
    ),
  );
}

/** `shown` says which draft is meant. `done` is called when it is discarded, or turns out to be another one now. */
export function askToDiscard(shown, done) {
  const problem = h("div", { role: "alert" });
  async function discard() {
    const { error } = await ask("discard", shown);
    if (error && error.code !== "conflict") return fill(problem, failure(error));
    dialog.close();
    await done(!error);
  }
  const dialog = openDialog(
    `Discard the draft of ${shown.definition}?`,
    h("div.body", h("p", "The editor goes back to the published text. You can get the draft back under Earlier texts.")),
    problem,
    h("div.foot", button("Keep it", () => dialog.close()), button("Discard", discard, { kind: "danger" })),
  );
}

export function openEarlierTexts(text, mayRestore) {
  const [list, problem] = [h("div", h("p.dim", "Reading…")), h("div", { role: "alert" })];
  const latest = newest();

  async function read() {
    const answer = await latest("earlier", text.shown);
    if (!answer) return;
    const entries = answer.earlier?.length ? answer.earlier.map(entry) : h("p", "There is none yet.");
    redraw(() => fill(list, answer.error ? failedRead(answer.error, read) : [warnings(answer.warnings), entries]));
    scrollToMarks(list);
  }

  function entry({ text: { id, cause, time, draft }, marked }, index) {
    const differing = Object.values(marked).flat().length;
    const summary = [h("strong", CAUSES[cause]), " · ", when(time), ` · ${counted(differing, "line")} marked`];
    const restoring = mayRestore && button("Make this the draft", () => restore(draft), { key: `restore ${id}` });
    const buttons = h("div.row", restoring, button("Delete…", askToDelete, { key: `delete ${id}` }));

    function askToDelete() {
      const keep = button("Keep it", read, { key: `delete ${id}` });
      redraw(() => fill(buttons, "This cannot be undone.", keep, button("Delete for good", () => remove(id), { kind: "danger" })));
    }

    const element = disclosure(id, summary, textView(draft.files, marked), buttons);
    return Object.assign(element, { className: "card", open: index === 0, ontoggle: () => scrollToMarks(element) });
  }

  async function restore(draft) {
    if (await text.replaceWith(draft)) dialog.close();
    else fill(problem, h("div.box.bad", "The text on screen is not saved as the draft yet, so it cannot be replaced. Close this to see why."));
  }

  async function remove(id) {
    const { error } = await ask("delete-earlier", { product: text.product, definition: text.definition, id });
    fill(problem, error && failure(error));
    await read();
  }

  const about = "A draft is kept here when it is discarded, replaced or published, with any secret masked. Lines that the editor's text lacks are marked.";
  const dialog = openDialog(
    `Earlier texts of ${text.definition}`,
    h("div.body.earlier", h("p.dim", about), list),
    problem,
    h("div.foot", button("Close", () => dialog.close())),
  );
  text.flush().then(read);
}
