import { approve, promote, rollBack } from "./actions.js";
import { button, fill, h, table } from "./dom.js";
import { chip, counted, prose, short, some, tag } from "./parts.js";

const ACTIONS = {
  fix: ["Fix", "bad"],
  resolve: ["Resolve a conflict", "bad"],
  "ship-image": ["Ship an image first", "bad"],
  restart: ["Restart the engine", "warn"],
  reload: ["Reload workers", "warn"],
  held: ["Held", "warn"],
  publish: ["Publish", "info"],
  gate: ["Open a gate", "info"],
  promote: ["Promote", "info"],
  check: ["Check", "warn"],
  nothing: ["Nothing to do", "good"],
};

const command = (text) => text && h("p", h("code.command", text));
const version = (digest) => h("code", { title: digest }, short(digest));

export function statusView(app) {
  const element = h("div");
  const update = () => fill(element, contents(app));
  update();
  return { element, update };
}

function contents(app) {
  const { status, bundles } = app.product;
  const [title, tone] = ACTIONS[status.next.kind];
  const waiting = new Set(status.pending.map((each) => each.digest));
  const others = status.actions.slice(1).filter((each) => !status.pending.some((item) => item.next.summary === each.summary));
  return [
    h("div.head", h("h1", "Status"), status.seq && h("span.dim", `${status.label}, record ${status.seq}`), fleetTags(status)),
    failures(status),
    h(
      `div.box.${tone}`,
      h("h2", status.next.kind === "nothing" ? title : `Next: ${title.toLowerCase()}`),
      status.next.kind !== "nothing" && [h("p", prose(status.next.summary)), command(status.next.command)],
    ),
    others.map((each) => h("div.box", h("p", tag(...ACTIONS[each.kind]), " ", prose(each.summary)), command(each.command))),
    status.pending.length > 0 && [h("h2", `Waiting for ${status.label}`), status.pending.map((each) => pending(app, each))],
    h("h2", "Published bundles"),
    table(
      ["Bundle", "Version", "Where", "Actions"],
      [...failingBundles(app).map((each) => failingRow(app, each)), ...bundles.map((each) => bundleRow(app, each, waiting.has(each.digest)))],
    ),
    h("h2", "Definitions"),
    table(
      ["Definition", "Owner", "Newest published", `On ${status.label}`, "Running", "Next"],
      status.definitions.map((each) => definitionRow(app, each)),
    ),
    status.handlers.length > 0 && h("p.dim", `These handlers ship only in the application's image: ${status.handlers.join(", ")}.`),
    status.notes.map((note) => h("p.dim", prose(note))),
  ];
}

export const failures = (status) =>
  status.failures.length > 0 &&
  h(
    "div.box.bad",
    h("h2", "Verification fails"),
    h("p", prose(status.failures[0])),
    status.failures.length > 1 &&
      h("details", h("summary", `${status.failures.length - 1} more`), status.failures.slice(1).map((text) => h("p", prose(text)))),
  );

/** Each is [digest, the number of scopes in which it fails]. */
export const failingBundles = (app) =>
  [...Map.groupBy(Object.values(app.product.failing), (digest) => digest)].map(([digest, scopes]) => [digest, scopes.length]);

export const rollBackEverywhere = (app, digest) =>
  app.writes && button("Roll back…", () => rollBack(app, { bundle: digest }), { kind: "danger", name: `Roll back ${short(digest)} everywhere` });

/** A cell from which nobody reports must not pass for a healthy one. */
export function fleetTags(status) {
  const unheard = status.converged === null ? 0 : status.cells.filter((cell) => !cell.workers.length).length;
  return [
    driftTag(status),
    unheard > 0 && tag(`No report from ${counted(unheard, "cell")}`, "warn"),
    status.silent.length > 0 && tag(counted(status.silent.length, "silent worker"), "warn"),
  ];
}

function driftTag({ converged, cells }) {
  const drifted = cells.filter((cell) => cell.drift === "drifted").length;
  if (drifted) return tag(`Drift in ${counted(drifted, "cell")}`, "bad");
  if (converged === null) return tag("Workers unknown: none named");
  return converged ? tag("Reporting workers have converged", "good") : tag("Not known to have converged", "warn");
}

const forward = (app, digest, scopes) =>
  app.writes && [
    app.product.approving.length > 0 && button("Approve…", () => approve(app, digest), { name: `Approve ${short(digest)}` }),
    button("Promote…", () => promote(app, digest, scopes), { name: `Promote ${short(digest)}` }),
  ];

function pending(app, each) {
  const origin = each.id ? `${each.id}, from the checkout` : each.origin === "operator" ? "an operator's edit" : each.origin.replace("label:", "on ");
  const gate = (item) => h("li", h("strong", item.name), ": ", item.detail, item.commands.map(command));
  const repeats = each.next.summary === app.product.status.next.summary;
  return h(
    "section.card",
    h(
      "div.row",
      each.digest && chip(each.digest),
      tag(...ACTIONS[each.next.kind]),
      h("span", origin),
      each.scopes.length > 0 && h("span.dim", "for ", some(each.scopes)),
      h("span.row.end", each.published && each.next.kind !== "fix" && forward(app, each.digest, each.scopes)),
    ),
    each.next.kind !== "gate" && !repeats && [h("p", prose(each.next.summary)), command(each.next.command)],
    each.published && each.gates.length > 0 && h("ul.changes", each.gates.map(gate)),
  );
}

const failingRow = (app, [digest, count]) => [
  chip(digest),
  tag("fails verification", "bad"),
  `${app.product.status.label}, ${counted(count, "scope")}`,
  rollBackEverywhere(app, digest),
];

function bundleRow(app, { digest, version: name, where }, isWaiting) {
  const scopes = app.product.status.cells.flatMap((cell) => [cell, ...cell.tenants]);
  const served = scopes.some((scope) => [scope.bundle_digest, scope.canary?.bundle_digest].includes(digest));
  const actions = [!isWaiting && forward(app, digest), served && rollBackEverywhere(app, digest)];
  return [chip(digest), name, where, h("div.row", actions)];
}

function definitionRow(app, each) {
  const name = `${each.kind}/${each.id}`;
  const onLabel = (item) => h("div", version(item.digest), h("span.dim", { title: item.scopes.join(", ") }, ` ${counted(item.scopes.length, "scope")}`));
  const running = (item) =>
    h(
      "div",
      item.digest ? version(item.digest) : "unknown",
      h("span.dim", ` ${counted(item.workers.length, "worker")} `),
      item.source !== "published" && tag(item.source ?? "source unknown", "warn"),
    );
  const failing = Object.keys(app.product.failing).length;
  const key = { href: `#drafts/${encodeURIComponent(name)}`, "data-key": name };
  return [
    [each.published ? h("a", key, name) : name, app.product.drafts.includes(name) && [" ", tag("draft", "warn")]],
    each.owner === "operator" ? tag(`operator, version ${each.owner_version}`, "info") : tag(each.owner),
    [each.published && version(each.published), each.ships !== "published" && [" ", tag(each.ships === "code" ? "only in code" : "in no bundle")]],
    [(each.labels[app.product.status.label] ?? []).map(onLabel), failing > 0 && tag(`unverified in ${counted(failing, "scope")}`, "bad")],
    each.running ? each.running.map(running) : h("span.dim", "unknown"),
    h("span", { title: each.next.summary }, each.next.kind === "nothing" ? h("span.dim", "nothing") : tag(...ACTIONS[each.next.kind])),
  ];
}
