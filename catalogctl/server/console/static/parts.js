// What several views show.
import { h } from "./dom.js";

const COLOURS = 8;
const slots = new Map();

export const short = (digest) => digest.slice(7, 19);
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
// A digest, a path or a name keeps its spelling.
export const capital = (text) => text.replace(/^[a-z](?=[a-z]*( |:? |$))/, (letter) => letter.toUpperCase());
export const tag = (text, tone = "quiet") => h(`span.tag.${tone}`, text);
export const when = (time) => h("time", { dateTime: time, title: time }, `${time.slice(0, 19).replace("T", " ")} UTC`);

/** A bundle keeps its colour while the page is open. Its digest is always written beside it. */
export function colour(digest) {
  if (!digest) return "none";
  if (!slots.has(digest)) slots.set(digest, slots.size % COLOURS);
  return `c${slots.get(digest)}`;
}

export const chip = (digest) =>
  digest ? h(`code.chip.${colour(digest)}`, { title: digest }, short(digest)) : h("span.dim", "nothing");

/** As people count: eu-2 comes before eu-10. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

export function some(given, most = 5) {
  const names = given.toSorted(byName);
  if (names.length <= most) return names.join(", ");
  const summary = h("summary", h("strong", `${names.length} scopes`), `: ${names.slice(0, 2).join(", ")}, …`);
  return h("details.more", summary, names.join(", "));
}

/** Messages quote commands in backticks. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

export function failure(error) {
  const causes = error.message.split(error.code === "gate-closed" ? "; " : /$^/);
  return h(
    "div.box.bad",
    error.code === "gate-closed"
      ? [h("strong", "Gates are closed"), h("ul", causes.map((cause) => h("li", capital(cause))))]
      : h("p", error.place && [h("code", error.place), ": "], h("strong", capital(error.message))),
    error.hint && h("p", prose(error.hint)),
  );
}

export const warnings = (texts = []) => texts.map((text) => h("div.box.warn", prose(text)));

const NEEDS = { reload: "a reload", restart: "a restart of the serving engine", image: "an application image first" };
const TONES = { breaking: "bad", privilege: "warn", compatible: "good", wording: "quiet" };

export function diffView(diff) {
  if (!diff.changes.length) return h("p.dim", "No changes.");
  const edit = (each) =>
    h("pre.edit", each.before, each.removed && h("del", each.removed), each.added && h("ins", each.added), each.after);
  const change = (each) =>
    h(
      "li",
      tag(each.class, TONES[each.class]),
      " ",
      h("code", each.path),
      each.edits.length ? each.edits.map(edit) : [" ", each.detail],
    );
  const needs = NEEDS[diff.needs] ? `; needs ${NEEDS[diff.needs]}` : "";
  return [h("ul.changes", diff.changes.map(change)), h("p.dim", `${counted(diff.changes.length, "change")}${needs}.`)];
}

export const comparisons = (diffs) =>
  diffs.map((each) =>
    h("section.comparison", h("div.row", chip(each.old), "→", chip(each.new), some(each.scopes)), diffView(each.diff)),
  );

export const bundleOptions = (bundles) => bundles.map((each) => [each.digest, `${short(each.digest)} · ${each.where}`]);
