import { newest } from "./api.js";
import { button, debounced, field, fill, h, select } from "./dom.js";
import { bundleOptions, chip, failure, short, tag } from "./parts.js";

// What was typed outlasts a visit to another view. The API key does not.
const kept = { variables: {}, message: "", model: "", endpoint: null };

export function playgroundView(app, wanted) {
  const { name: product, bundles, drafts } = app.product;
  if (!bundles.length) return { element: [h("h1", "Playground"), h("p.dim", "Nothing is published yet.")] };
  const input = (key, options) => {
    const control = h("input", { value: kept[key], autocomplete: "off", ...options });
    control.addEventListener("input", () => (kept[key] = control.value));
    return control;
  };
  kept.endpoint ??= app.overview.endpoint ?? "";
  const bundle = select(bundleOptions(bundles), bundles.find((each) => each.members.includes(wanted))?.digest, start);
  const draft = select([...drafts, ["", "none"]], wanted || null, start);
  const speaker = select([], null, start);
  const variables = h("div.form");
  const apiKey = h("input", { type: "password", autocomplete: "off", placeholder: "not stored" });
  const sending = button("Send", send, { kind: "primary" });
  const requests = h("div.pair");
  const answers = h("div.pair", { "aria-live": "polite" });
  const [latest, latestForm, latestSent] = [newest(), newest(), newest()];
  const soon = debounced(assemble, 200);
  let schemas = {};

  const trial = () => ({
    product,
    bundle: bundle.value,
    draft: draft.value || null,
    speaker: speaker.value,
    message: kept.message,
    model: kept.model.trim(),
    variables: Object.fromEntries(Object.entries(schemas).map(([name, schema]) => [name, valueOf(name, schema)])),
  });

  async function start() {
    const members = bundles.find((each) => each.digest === bundle.value).members;
    const speakers = [["", "the bundle's own prompt"], ...members.filter((name) => /^(prompt|agent)\//.test(name))];
    const chosen = members.includes(speaker.value) ? speaker.value : "";
    fill(speaker, [...select(speakers).children]).value = chosen;
    sending.textContent = draft.value ? "Send both" : "Send";
    const answer = await latestForm("variables", trial());
    if (!answer) return;
    schemas = answer.variables ?? {};
    const control = (name, schema) => {
      const value = typedFor(name, schema);
      const each = schema.enum ? select(schema.enum.map(asText), value) : h("input", { value });
      each.addEventListener("input", () => (kept.variables[name] = each.value));
      return field(name, each);
    };
    fill(variables, Object.entries(schemas).map(([name, schema]) => control(name, schema)));
    assemble();
  }

  async function assemble() {
    // An answer belongs to the request that got it.
    latestSent.forget();
    fill(answers);
    const answer = await latest("assemble", trial());
    if (!answer) return;
    if (answer.error) return fill(requests, failure(answer.error));
    const none = h("p.dim", "Edit a definition under ", h("a", { href: "#drafts" }, "Drafts"), " to compare it here.");
    fill(
      requests,
      h("section.card", { "aria-label": "Published" }, h("h2", "Published ", chip(bundle.value)), request(answer.published, answer.draft, "del")),
      h("section.card", { "aria-label": "Draft" }, h("h2", "Draft"), answer.draft ? request(answer.draft, answer.published, "ins") : none),
    );
  }

  async function send() {
    await soon.now();
    fill(answers, h("p.dim", "Waiting for the endpoint…"));
    sending.disabled = true;
    const answer = await latestSent("send", { ...trial(), endpoint: kept.endpoint.trim(), api_key: apiKey.value });
    sending.disabled = false;
    if (!answer) return;
    const sides = ["published", "draft"].filter((side) => answer[side]);
    fill(answers, answer.error ? failure(answer.error) : sides.map((side) => reply(side, answer[side])));
  }

  start();
  const message = field("User message", input("message", { size: 40 }));
  const model = field("Model", input("model", { placeholder: "the bundle's" }));
  const endpoint = field("OpenAI-compatible endpoint", input("endpoint", { size: 36, placeholder: "http://127.0.0.1:8000/v1" }));
  return {
    // Where a bundle serves changes while the page is open.
    update() {
      const now = new Map(bundleOptions(app.product.bundles));
      for (const option of bundle.options) fill(option, now.get(option.value) ?? `${short(option.value)} · no longer on a label`);
    },
    element: [
      h("div.head", h("h1", "Playground"), h("span.dim", "The request as a worker assembles it. No tool is run.")),
      h("div.form", field("Bundle", bundle), field("With the draft of", draft), field("Prompt or agent", speaker)),
      h("div.form", { oninput: soon }, variables, message, model),
      app.writes && h("div.form", endpoint, field("API key", apiKey), sending),
      answers,
      requests,
    ],
  };
}

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const SAMPLES = { number: 0, integer: 0, boolean: false, array: [], object: {} };
const typedFor = (name, schema) =>
  kept.variables[name] ?? asText(schema.default ?? schema.enum?.[0] ?? SAMPLES[schema.type] ?? name);

/** Text, unless the schema asks for something else. What is no JSON goes as text, for the server to refuse. */
function valueOf(name, schema) {
  const text = typedFor(name, schema);
  if (schema.enum) return schema.enum.find((value) => asText(value) === text) ?? text;
  try {
    return [schema.type ?? "string"].flat().includes("string") ? text : JSON.parse(text);
  } catch {
    return text;
  }
}

/** What is not in OpenAI's chat form, such as a built-in tool or another provider's field, is shown as JSON. */
function partsOf({ messages = [], tools = [], ...settings }) {
  const tool = (entry) => {
    if (!entry.function) return [`tool ${entry.name ?? entry.type ?? Object.keys(entry)[0]}`, "", entry];
    const { name, description, ...rest } = entry.function;
    return [`tool ${name}`, description ?? "", rest];
  };
  // The rest of a message is an example's tool calls, or the call that a result answers.
  const message = ({ role, content, ...rest }) => [role, asText(content ?? ""), Object.keys(rest).length ? rest : undefined];
  return [...messages.map(message), ...tools.map(tool), ["settings", "", settings]];
}

/** Lines that the other side lacks are marked. */
function request(side, other, mark) {
  if (side.error) return failure(side.error);
  const json = (value) => JSON.stringify(value, null, 2);
  const theirs = other?.value ? partsOf(other.value) : null;
  const known = new Set(theirs?.flatMap(([, text, rest]) => `${text}\n${json(rest ?? "")}`.split("\n")));
  const lines = (text) => text.split("\n").map((line) => [theirs && !known.has(line) ? h(mark, line) : line, "\n"]);
  const part = ([title, text, rest]) => {
    const differs = theirs && !theirs.some((each) => each[0] === title && json(each[2]) === json(rest));
    const more = rest && h("details", { open: Boolean(differs) }, h("summary", text ? "Parameters" : "Show"), h("pre", lines(json(rest))));
    return [h("h3", title), text && h("pre", lines(text)), more];
  };
  return [partsOf(side.value).map(part), h("details", h("summary", "The whole request, as JSON"), h("pre", json(side.value)))];
}

function reply(side, { value, error }) {
  const timing = value && [tag(`HTTP ${value.status}`, value.status < 300 ? "good" : "bad"), ` ${value.seconds.toFixed(2)} s`];
  return h("section.card", h("h2", `Answer to ${side} `, h("small.dim", [timing])), error ? failure(error) : h("pre", value.text));
}
