// The frame: which view is shown, of which product, and how fresh it is.
import { newest, takeToken } from "./api.js";
import { approvalsView } from "./approvals.js";
import { describeShown, showBundlesOf } from "./bundles.js";
import { canariesView } from "./canaries.js";
import { button, closeDialog, fill, focusOn, h, redraw } from "./dom.js";
import { draftsView, saveWaitingText } from "./drafts.js";
import { historyView } from "./history.js";
import { mapView } from "./map.js";
import { capital, failure, retryFailedReads, tag, warnings } from "./parts.js";
import { playgroundView } from "./playground.js";
import { policyBadge, policyView, showPolicyOf } from "./policy.js";
import { statusView } from "./status.js";
import { clockTime } from "./times.js";

const VIEWS = {
  status: statusView,
  map: mapView,
  canaries: canariesView,
  approvals: approvalsView,
  history: historyView,
  drafts: draftsView,
  playground: playgroundView,
  policy: policyView,
};
const REFRESH_SECONDS = 5;
const STALE_SECONDS = 30;
const part = (id) => document.getElementById(id);
const latest = newest();

const app = { overview: null, product: null, writes: false, readAt: null, refresh, changed };
let wantedProduct = sessionStorage.getItem("product");
let view = null;
let viewHash = null;
let seen = null;
let problem = null;
let alarm = null;
let reading = 0;

async function refresh() {
  reading += 1;
  const asked = Date.now();
  const answer = await latest("overview", { product: wantedProduct });
  reading -= 1;
  if (!answer) return;
  problem = answer.error;
  if (!problem) {
    app.readAt = asked;
    take(answer);
    retryFailedReads();
    describeShown();
    saveWaitingText(app);
  } else {
    // So that views read again once the trouble is over.
    seen = null;
    if (!view) fill(part("view"));
  }
  showFreshness();
}

function take(answer) {
  const text = JSON.stringify(answer);
  if (text === seen) return;
  seen = text;
  const same = view && app.product?.name === answer.product?.name;
  Object.assign(app, { overview: answer, product: answer.product, writes: answer.signer !== null });
  if (app.product) {
    // Or else a new product that sorts first would take this one's place.
    wantedProduct = app.product.name;
    sessionStorage.setItem("product", wantedProduct);
    showBundlesOf(app.product, updateView);
  }
  fill(part("product"), answer.products.map((name) => h("option", { selected: name === app.product.name }, name)));
  const roles = app.product?.roles.join(", ") || "no role";
  fill(part("who"), app.writes ? ["Signing as ", h("strong", answer.signer), h("span.dim", ` (${roles})`)] : tag("Read-only", "info"));
  const policy = answer.policy_version ? `version ${answer.policy_version}` : answer.policy;
  fill(part("warnings"), warnings(answer.warnings));
  fill(part("place"), `${answer.domain} · registry ${answer.registry} · policy ${policy}`);
  showPolicyOf(answer);
  return same ? updateView() : show();
}

const updateView = () => redraw(() => view?.update?.());

/** Shows the result of a change once the page has read it back. `notice` is called then, and draws it. */
async function changed(notice) {
  const { name } = app.product;
  fill(part("notice"), h("div.box", "Written. Reading the labels again…"));
  await refresh();
  if (app.product.name !== name || !app.overview) return;
  fill(part("notice"), h("div", notice()), button("Dismiss", dismiss));
}

function dismiss() {
  fill(part("notice"));
  focusOn(null);
}

/** Nothing of one product may stay on the page under another's name, even if the other cannot be read. */
async function chooseProduct(name) {
  wantedProduct = name;
  latest.forget();
  const left = view?.leave?.();
  view = seen = app.overview = app.readAt = null;
  ["notice", "warnings", "who"].forEach((id) => fill(part(id)));
  fill(part("view"), h("p.dim", "Reading and verifying the labels…"));
  document.title = `${name} · catalogctl`;
  showFreshness();
  await left;
  await refresh();
}

async function show() {
  await view?.leave?.();
  const [wanted, argument = ""] = location.hash.slice(1).split("/");
  const name = Object.hasOwn(VIEWS, wanted) ? wanted : "status";
  const link = (each) => h("a", { href: `#${each}`, "aria-current": each === name && "page" }, capital(each), each === "policy" && policyBadge);
  fill(part("views"), Object.keys(VIEWS).map(link));
  if (!app.overview) return;
  document.title = [capital(name), app.product?.name, "catalogctl"].filter(Boolean).join(" · ");
  const empty = { element: h("p", "This registry has no product yet. Publish one with ", h("code", "catalogctl push"), ".") };
  view = app.product ? VIEWS[name](app, decodeURIComponent(argument)) : empty;
  viewHash = location.hash;
  fill(part("view"), view.element);
}

function showFreshness() {
  const { readAt } = app;
  const age = readAt && Math.round((Date.now() - readAt) / 1000);
  const stale = Boolean(problem) || age > STALE_SECONDS;
  fill(part("age"), readAt && `Read ${age} s ago`);
  document.body.classList.toggle("stale", stale);
  // Written only when it changes, or a screen reader would repeat it every second.
  const now = JSON.stringify([stale, problem]);
  if (now === alarm) return;
  alarm = now;
  const since = readAt && `Stale: this page shows what was read at ${clockTime(readAt)}.`;
  const cause = problem?.code === "unreachable" ? "The registry or the cluster cannot be reached. " : "";
  fill(part("alarm"), stale && [(since || cause) && h("div.band", cause, since), problem && failure(problem)]);
}

addEventListener("hashchange", async () => {
  takeToken();
  fill(part("notice"));
  closeDialog();
  // An overview that arrived just before this event has drawn the view, and a second drawing would lose what was typed.
  const isDrawn = view && viewHash === location.hash;
  // While reads fail, one may take a minute, and a link must not wait for that.
  if (problem) refresh();
  else if (view?.leave && !isDrawn) await Promise.resolve(view.leave()).then(refresh);
  if (!isDrawn) await show();
  part("view").focus({ preventScroll: true });
});
part("refresh").onclick = () => Promise.all([refresh(), view?.refresh?.()]);
part("product").onchange = ({ target }) => chooseProduct(target.value);

const poll = () => !document.hidden && !reading && refresh();
document.addEventListener("visibilitychange", poll);
setInterval(poll, REFRESH_SECONDS * 1000);
setInterval(showFreshness, 1000);
takeToken();
show();
refresh();
