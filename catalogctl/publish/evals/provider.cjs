// A promptfoo provider, written by `catalogctl export promptfoo`. Export it again when the bundle changes.
// catalogctl builds each request. This file sends it, and stamps the bundle's digest on the row.
'use strict';

const { spawn } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');
const readline = require('node:readline');

const BUNDLE = __BUNDLE__;

const TIMEOUT_MS = 300_000;
const bearer = (key) => ({ authorization: `Bearer ${key}` });
const joined = (parts = []) => parts.map((part) => part.text ?? '').join('');

// `read` gives the text, the tool calls, and the tokens in and out.
const chat = {
  path: () => '/chat/completions',
  headers: bearer,
  read: ({ choices: [{ message }], usage }) => [
    message.content ?? message.refusal ?? '',
    message.tool_calls ?? [],
    usage?.prompt_tokens,
    usage?.completion_tokens,
  ],
};
const APIS = {
  openai: { ...chat, keyName: 'OPENAI_API_KEY' },
  vllm: { ...chat, keyName: 'VLLM_API_KEY' },
  'openai-responses': {
    keyName: 'OPENAI_API_KEY',
    path: () => '/responses',
    headers: bearer,
    read: ({ output, usage }) => [
      joined(output.filter((item) => item.type === 'message').flatMap((item) => item.content)),
      output.filter((item) => item.type === 'function_call'),
      usage?.input_tokens,
      usage?.output_tokens,
    ],
  },
  anthropic: {
    keyName: 'ANTHROPIC_API_KEY',
    path: () => '/v1/messages',
    always: { 'anthropic-version': '2026-10-21' },
    headers: (key) => ({ 'x-api-key': key }),
    read: ({ content, usage }) => [
      joined(content),
      content.filter((block) => block.type === 'tool_use'),
      usage?.input_tokens,
      usage?.output_tokens,
    ],
  },
  gemini: {
    keyName: 'GEMINI_API_KEY',
    path: (model) => `/v1beta/models/${encodeURIComponent(model.replace(/^models\//, ''))}:generateContent`,
    headers: (key) => ({ 'x-goog-api-key': key }),
    read: ({ candidates: [{ content }], usageMetadata: usage }) => [
      joined(content.parts.filter((part) => !part.thought)),
      content.parts.filter((part) => part.functionCall),
      usage?.promptTokenCount,
      usage?.candidatesTokenCount,
    ],
  },
  bedrock: {
    keyName: 'AWS_BEARER_TOKEN_BEDROCK',
    path: (model) => `/model/${encodeURIComponent(model)}/converse`,
    headers: bearer,
    read: ({ output: { message }, usage }) => [
      joined(message.content),
      message.content.filter((block) => block.toolUse),
      usage?.inputTokens,
      usage?.outputTokens,
    ],
  },
};

// One catalogctl process for the whole run, which answers each line with a line.
class Requests {
  constructor(config) {
    const places = { catalog: config.catalog ?? catalogAround(__dirname), registry: config.registry, trust: config.trust };
    const options = Object.entries({ ...places, ...BUNDLE.options, answer: BUNDLE.digest })
      .filter(([, value]) => value)
      .map(([name, value]) => `--${name}=${value}`);
    this.waiting = [];
    this.child = spawn(config.catalogctl ?? 'catalogctl', ['export', 'promptfoo', ...options, '--', BUNDLE.ref]);
    let said = '';
    this.child.stderr.setEncoding('utf8').on('data', (text) => (said += text));
    this.child.stdin.on('error', () => {}); // `close` says why.
    this.child.on('error', (error) => this.end(`cannot run catalogctl (${error.code}): put it on PATH`));
    this.child.on('close', () => this.end(said.trim() || 'catalogctl ended early'));
    readline.createInterface({ input: this.child.stdout }).on('line', (line) => {
      this.waiting.shift()?.(line);
      this.keepAlive();
    });
  }

  async ask(question) {
    if (this.ended) return JSON.parse(this.ended);
    const answer = new Promise((resolve) => this.waiting.push(resolve));
    this.keepAlive();
    this.child.stdin.write(`${JSON.stringify(question)}\n`);
    return JSON.parse(await answer);
  }

  // An idle child must not keep promptfoo from exiting.
  keepAlive() {
    const { child } = this;
    for (const handle of [child, child.stdin, child.stdout, child.stderr]) {
      handle[this.waiting.length ? 'ref' : 'unref']?.();
    }
  }

  end(error) {
    this.ended ??= JSON.stringify({ error });
    for (const resolve of this.waiting.splice(0)) resolve(this.ended);
  }
}

function catalogAround(folder) {
  if (fs.existsSync(path.join(folder, 'catalog.yaml'))) return folder;
  return path.dirname(folder) === folder ? undefined : catalogAround(path.dirname(folder));
}

module.exports = class CatalogProvider {
  #requests;

  constructor(options = {}) {
    this.config = options.config ?? {};
  }

  id() {
    return BUNDLE.id;
  }

  async callApi(prompt, context, options) {
    const api = APIS[BUNDLE.options.provider];
    const key = process.env[this.config.apiKeyEnvar ?? api.keyName]?.trim();
    const metadata = { ...BUNDLE.stamp };
    try {
      this.#requests ??= new Requests(this.config);
      const { body, error } = await this.#requests.ask({ vars: context?.vars ?? {}, message: prompt });
      if (error) return { error, metadata };
      const signals = [AbortSignal.timeout(TIMEOUT_MS), options?.abortSignal].filter(Boolean);
      // The body stays text: parsing it here could reorder a schema's properties.
      const response = await fetch(BUNDLE.url + api.path(BUNDLE.model), {
        method: 'POST',
        headers: { 'content-type': 'application/json', ...api.always, ...(key && api.headers(key)) },
        body,
        redirect: 'error',
        signal: AbortSignal.any(signals),
      });
      const reply = await response.text();
      if (!response.ok) throw new Error(`the model's API answered ${response.status}: ${reply}`);
      const [text, toolCalls, tokensIn = 0, tokensOut = 0] = api.read(JSON.parse(reply));
      return {
        output: text || !toolCalls.length ? text : toolCalls,
        tokenUsage: { prompt: tokensIn, completion: tokensOut, total: tokensIn + tokensOut },
        metadata: { ...metadata, toolCalls },
      };
    } catch (error) {
      const message = [error.message, error.cause?.message].filter(Boolean).join(': ');
      return { error: (key ? message.replaceAll(key, '[secret]') : message).slice(0, 2000), metadata };
    }
  }
};
