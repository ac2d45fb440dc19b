import { ask, newest } from "./api.js";
import { button, field, fill, h, select, table } from "./dom.js";
import { chip, comparisons, failure, some, tag, warnings, when } from "./parts.js";

const PAGE = 50;
const TONES = { promote: "good", rollback: "warn", abort: "warn", "break-glass": "bad" };

export function historyView(app) {
  const product = app.product.name;
  const list = h("div", h("p.dim", "Reading the history…"));
  const chains = [["", "Every label, and owners"], ...app.product.labels, "owners"];
  const label = select(chains, "", load);
  const latest = newest();
  // Kept by digest, so that a refresh closes nothing that is being read.
  const items = new Map();
  let limit = PAGE;

  async function load() {
    const answer = await latest("history", { product, label: label.value || null, limit });
    if (!answer) return;
    if (answer.error) return fill(list, failure(answer.error));
    const focused = document.activeElement;
    const shown = answer.records.map((record) => {
      const key = JSON.stringify(record);
      return items.get(key) ?? items.set(key, item(product, record)).get(key);
    });
    const older = () => {
      limit += PAGE;
      load();
    };
    fill(
      list,
      answer.failures.map(failure),
      shown.length ? h("ol.timeline", shown) : h("p.dim", "There are no records."),
      answer.more && button("Show older", older),
    );
    focused.focus({ preventScroll: true });
  }

  load();
  return { element: [h("div.head", h("h1", "History"), field("Chain", label)), list], update: load };
}

function item(product, record) {
  const body = h("div.details");
  async function open({ target }) {
    if (!target.open) return;
    fill(body, h("p.dim", "Verifying…"));
    const answer = await ask("record", { product, label: record.label, seq: record.seq });
    fill(body, answer.error ? failure(answer.error) : details(record, answer));
  }
  const change = (each) =>
    h("div.row", some(each.scopes), outcome(record, each), each.percent !== null && tag(`${each.percent}%`));
  const tone = record.error ? "bad" : (TONES[record.action] ?? "quiet");
  return h(
    `li.${tone}`,
    h("div.dim", when(record.time)),
    h(
      "div",
      h(
        "div.row",
        tag(record.action, tone),
        h("strong", record.label),
        h("span.dim", `record ${record.seq}`),
        record.signer ? h("span", "by ", h("strong", record.signer)) : tag("NOT TRUSTED", "bad"),
        record.reason && h("q", record.reason),
      ),
      record.changes.map(change),
      record.error && failure(record.error),
      h("details", { ontoggle: open }, h("summary", "Evidence and diff"), body),
    ),
  );
}

/** A digest alone beside "rollback" reads as the bundle that went. */
function outcome({ label, action }, { bundle }) {
  if (label === "owners") return bundle && [h("span.dim", "as in"), chip(bundle)];
  return bundle ? [h("span.dim", action === "rollback" ? "went back to" : "got"), chip(bundle)] : h("span.dim", "ended");
}

function details(record, answer) {
  const rows = answer.evidence.map((each) => [
    h("strong", each.signer),
    [each.summary, each.not_counted && h("div.dim", `Not counted, as ${each.not_counted}.`)],
    each.time && when(each.time),
  ]);
  return [
    answer.failures.length > 0 && [h("h3", "Under today's policy"), answer.failures.map(failure)],
    warnings(answer.warnings),
    rows.length > 0 && table(["Signer", "Evidence", "Time"], rows),
    comparisons(answer.diffs),
    h("p.dim", "Record ", h("code", record.digest), record.commit && [", commit ", h("code", record.commit.slice(0, 12))]),
  ];
}
