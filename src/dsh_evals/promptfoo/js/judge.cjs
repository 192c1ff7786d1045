// Stands between promptfoo and a grading model. It drops the model's thinking, where promptfoo
// would take a drafted verdict for the real one, and it throws when there is no verdict, which
// makes the row an error and not the agent's failure.
const { pathToFileURL } = require("node:url");

// Providers and their keys come beside the config, since promptfoo stores that.
const { library, providers, keys } = globalThis.dshEvalsJudges;
const loaded = new Map();

function load(index, kind) {
  const name = `${index} ${kind}`;
  if (!loaded.has(name)) {
    const { id, ...options } = providers[index][kind];
    if (kind === "text" && id.startsWith("openai:")) {
      // promptfoo's 1,024 tokens would cut a reasoning judge short.
      options.config = { max_tokens: 8192, ...options.config };
    }
    options.config = { ...options.config, showThinking: false };
    const promptfoo = import(pathToFileURL(library).href);
    loaded.set(name, promptfoo.then(({ loadApiProvider }) => loadApiProvider(id, { options })));
  }
  return loaded.get(name);
}

const masked = (text) => keys.reduce((rest, key) => rest.replaceAll(key, "[masked]"), String(text));
const noVerdict = (why) => new Error(`the judge gave no verdict: ${masked(why).slice(0, 500)}`);

function withoutThinking(text) {
  const spoken = text.split(/<\/(?:think|thinking|reasoning)>/i).pop();
  return /^\s*<(think|thinking|reasoning)>/i.test(spoken) ? "" : spoken.trim();
}

// The outermost JSON objects in a text, in order.
function* objectsIn(text) {
  for (let start = text.indexOf("{"); start >= 0; start = text.indexOf("{", start + 1)) {
    for (let end = text.indexOf("}", start); end >= 0; end = text.indexOf("}", end + 1)) {
      try {
        yield JSON.parse(text.slice(start, end + 1));
        start = end;
        break;
      } catch {}
    }
  }
}

module.exports = class Judge {
  constructor({ config }) {
    this.config = config;
  }

  id() {
    return this.config.name;
  }

  async ask(kind, method, ...args) {
    const reply = await load(this.config.index, kind)
      .then((provider) => provider[method](...args))
      .catch((error) => ({ error: error.message }));
    if (reply.error) throw noVerdict(reply.error);
    return reply;
  }

  async callApi(...args) {
    const { output, tokenUsage, cost, finishReason } = await this.ask("text", "callApi", ...args);
    if (finishReason === "length") throw noVerdict("it ran out of tokens; raise its max_tokens");
    const said = typeof output === "string" ? output : JSON.stringify(output ?? "");
    let text = masked(withoutThinking(said));
    if (!text) throw noVerdict("its reply was empty");
    if (this.config.verdictKeys) {
      const decides = (object) => this.config.verdictKeys.some((key) => object[key] != null);
      const verdict = [...objectsIn(text)].findLast(decides);
      if (!verdict) throw noVerdict(`it said: ${text}`);
      text = JSON.stringify(verdict);
    }
    return { output: text, tokenUsage, cost };
  }

  callEmbeddingApi(...args) {
    return this.ask("embedding", "callEmbeddingApi", ...args);
  }

  callClassificationApi(...args) {
    return this.ask("classification", "callClassificationApi", ...args);
  }

  callModerationApi(...args) {
    return this.ask("moderation", "callModerationApi", ...args);
  }
};
