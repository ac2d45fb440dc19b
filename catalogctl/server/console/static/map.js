import { abort, rollBack } from "./actions.js";
import { button, field, fill, h, openDialog, select, table } from "./dom.js";
import { byName, chip, colour, counted, prose, short, tag, when } from "./parts.js";
import { failingBundles, failures, fleetTags, rollBackEverywhere } from "./status.js";

const FEW_CELLS = 8;
const FEW_TENANTS = 3;
const byScope = (a, b) => byName(a.scope, b.scope);
const DRIFT = { converged: "good", drifted: "bad", unknown: "quiet" };
const inTrouble = (scope) => scope.failures.length > 0 || scope.drift === "drifted" || scope.break_glass_until;
const FILTERS = {
  Everything: () => true,
  "Drift, failures and break-glass": inTrouble,
  Canaries: (scope) => scope.canary,
  Holds: (scope) => scope.holds.length,
};

export function mapView(app) {
  const [summary, legend, grid] = [h("span.row"), h("div"), h("div.cells")];
  const search = h("input", { type: "search", placeholder: "cell, tenant or digest", oninput: update });
  const filter = select(Object.keys(FILTERS), null, update);

  function update() {
    const { status } = app.product;
    const scopes = status.cells.flatMap((cell) => [cell, ...cell.tenants]);
    const words = (scope) => `${scope.scope} ${scope.bundle_digest ?? app.product.failing[scope.scope] ?? ""} ${scope.canary?.bundle_digest ?? ""}`.toLowerCase();
    const wanted = (scope) => words(scope).includes(search.value.trim().toLowerCase()) && FILTERS[filter.value](scope);
    const shown = status.cells.filter((cell) => [cell, ...cell.tenants].some(wanted)).sort(byScope);
    const holds = scopes.filter((scope) => scope.holds.length).length;
    fill(summary, h("span.dim", `${status.label}, ${counted(status.cells.length, "cell")}`), fleetTags(status), holds > 0 && tag(`Holds in ${counted(holds, "scope")}`, "warn"));
    fill(legend, failures(status), scopes.length > 0 && legendOf(app, scopes));
    grid.classList.toggle("few", status.cells.length <= FEW_CELLS);
    const column = (cell) => {
      // A tenant in trouble is never folded away.
      const tenants = cell.tenants.filter(wanted).sort(byScope);
      const folded = tenants.slice(FEW_TENANTS).filter((tenant) => !inTrouble(tenant));
      const tiles = (some) => some.map((tenant) => tile(app, tenant, cell));
      const more = folded.length > 0 && h("details", h("summary", counted(folded.length, "more tenant")), tiles(folded));
      return h("div.cell", tile(app, cell), tiles(tenants.filter((tenant) => !folded.includes(tenant))), more);
    };
    fill(grid, shown.length ? shown.map(column) : h("p.dim", scopes.length ? "Nothing matches." : `Nothing is on ${status.label}.`));
  }

  update();
  const head = h("div.head", h("h1", "Map"), summary, h("span.end"), field("Find", search), field("Show", filter));
  return { element: [head, legend, grid], update };
}

function legendOf(app, scopes) {
  const row = ({ digest, version }) => {
    const serving = scopes.filter((scope) => scope.bundle_digest === digest);
    const cells = serving.filter((scope) => scope.tenants).length;
    const canaries = scopes.filter((scope) => scope.canary?.bundle_digest === digest).length;
    const where = [
      cells && counted(cells, "cell"),
      serving.length > cells && counted(serving.length - cells, "tenant"),
      canaries && `canary in ${canaries}`,
    ].filter(Boolean);
    return where.length > 0 && card(digest, h("span.dim", version), where.join(", "));
  };
  const card = (digest, note, where) =>
    h("div.card", h("div", h("div.row", chip(digest), note), h("strong", where)), rollBackEverywhere(app, digest));
  const failing = ([digest, count]) => card(digest, tag("fails verification", "bad"), counted(count, "scope"));
  return h("div.legend", failingBundles(app).map(failing), app.product.bundles.map(row));
}

function tile(app, scope, cell) {
  const kind = `${colour(scope.bundle_digest)}${cell ? ".tenant" : ""}${inTrouble(scope) ? ".trouble" : ""}`;
  const named = scope.bundle_digest ?? app.product.failing[scope.scope];
  const reporting = scope.workers?.length > 0;
  return h(
    `button.tile.${kind}`,
    { type: "button", "data-key": scope.scope, onclick: () => inspect(app, scope) },
    h("strong", cell ? `↳ ${scope.scope.slice(cell.scope.length + 1)}` : scope.scope),
    named ? h("code", short(named)) : !scope.failures.length && h("span.dim", cell ? "follows its cell" : "no entry"),
    scope.canary && h(`code.chip.${colour(scope.canary.bundle_digest)}`, `canary ${scope.canary.percent}% ${short(scope.canary.bundle_digest).slice(0, 6)}`),
    h(
      "span.marks",
      scope.failures.length > 0 && tag("✕ fails verification", "bad"),
      scope.break_glass_until && tag("break-glass", "bad"),
      scope.holds.length > 0 && tag(counted(scope.holds.length, "hold"), "warn"),
      reporting && tag({ converged: "✓ converged", drifted: "▲ drifted", unknown: "? unknown" }[scope.drift], DRIFT[scope.drift]),
    ),
  );
}

function inspect(app, scope) {
  const { label } = app.product.status;
  const then = (act) => () => {
    dialog.close();
    act();
  };
  const worker = (each) => [each.name, tag(each.state, DRIFT[each.state]), chip(each.bundle_digest), each.source, each.detail];
  const dialog = openDialog(
    scope.scope,
    h(
      "div.body",
      h("p.dim", "As read at ", when(new Date(app.readAt).toISOString()), ". Open it again for newer facts."),
      scope.failures.map((text) => h("div.box.bad", prose(text))),
      scope.bundle_digest && h("p", `On ${label}: `, chip(scope.bundle_digest), " ", h("span.dim", scope.catalog_ver)),
      scope.break_glass_until && h("div.box.bad", "Break-glass, until ", when(scope.break_glass_until)),
      scope.canary && h("p", `Canary for ${scope.canary.percent}%: `, chip(scope.canary.bundle_digest)),
      scope.holds.map((hold) => h("p", "Held out: ", chip(hold.bundle_digest), ` since record ${hold.seq} of ${hold.label}`)),
      scope.workers && h("h3", "Workers"),
      scope.workers?.length > 0 && table(["Worker", "State", "Runs", "Source", "Why"], scope.workers.map(worker)),
      scope.workers?.length === 0 && h("p.dim", "None reports from here, so what runs is unknown."),
    ),
    h(
      "div.foot",
      button("Close", () => dialog.close()),
      app.writes && scope.canary && button("Abort the canary…", then(() => abort(app, scope.scope)), { kind: "danger" }),
      app.writes && button("Roll back…", then(() => rollBack(app, { label, scope: scope.scope })), { kind: "danger" }),
    ),
  );
}
