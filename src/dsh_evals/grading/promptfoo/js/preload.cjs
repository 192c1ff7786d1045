// Loaded before promptfoo, for what it has no switch for.
const net = require("node:net");
require("./resolve_once.cjs");

// Its viewer has no login and would listen on every interface.
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) {
  const isPort = /^\d+$/.test(String(port));
  if (isPort && typeof rest[0] !== "string") rest.unshift("127.0.0.1");
  return listen.call(this, port, ...rest);
};

// With telemetry off, it still reports that telemetry is off.
const realFetch = globalThis.fetch;
globalThis.fetch = (resource, options) =>
  /^https:\/\/[^/]*\bpromptfoo\.(app|dev)(\/|$)/.test(resource.url ?? String(resource))
    ? Promise.resolve(new Response(null, { status: 403 }))
    : realFetch(resource, options);

// The viewer's page loads an analytics script and posts a device id, whatever the switches say.
const policy = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:";
require("node:diagnostics_channel").subscribe("http.server.request.start", ({ response }) =>
  response.setHeader("Content-Security-Policy", policy),
);

// It would outlive a dsh-evals that is killed.
const parent = process.ppid;
setInterval(() => process.ppid === parent || process.exit(1), 500).unref();
