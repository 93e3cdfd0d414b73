import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { text as readText } from "node:stream/consumers";
import { test } from "node:test";

import plugin from "../index.js";

const RUN = { runId: "r", sessionId: "s", trigger: "user", modelProviderId: "ivy-router" };

/** Register the plugin with a fake OpenClaw whose provider entry is `providerConfig`. */
function loadPlugin(providerConfig) {
  const config = { models: { providers: { "ivy-router": providerConfig } } };
  const hooks = {};
  let modelProvider;
  let searchTool;
  plugin.register({
    config,
    on(name, hook) {
      hooks[name] = hook;
    },
    registerProvider(provider) {
      modelProvider = provider;
    },
    registerWebSearchProvider(provider) {
      searchTool = provider.createTool({ config });
    },
  });
  return {
    hooks,
    getHeaders(options, wrapperName = "wrapStreamFn") {
      const streamFn = (_model, _context, wrappedOptions) => wrappedOptions.headers;
      const wrappedStreamFn = modelProvider[wrapperName]({ streamFn });
      return wrappedStreamFn({}, {}, options);
    },
    runSearch(params, run = RUN) {
      const call = hooks.before_tool_call({ toolName: "web_search", params }, run);
      return searchTool.execute(call.params);
    },
  };
}

/** Start a server that answers every request with `status` and `body`, and load the plugin against it. */
async function startFakeRouter(t, status, body, headers = {}) {
  const requests = [];
  const server = http.createServer(async (request, response) => {
    requests.push({ url: request.url, headers: request.headers, body: await readText(request) });
    response.writeHead(status, headers).end(typeof body === "string" ? body : JSON.stringify(body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  const provider = { baseUrl: `http://127.0.0.1:${server.address().port}/v1/`, apiKey: "token" };
  return { requests, provider, server, host: loadPlugin(provider) };
}

test("model call has host, session and trigger headers across plugin instances", () => {
  loadPlugin().hooks.before_model_resolve({}, { runId: "one", trigger: "cron" });
  const options = { sessionId: "abc:2", requestId: "one:model:3", headers: { existing: "1" } };
  assert.deepEqual(loadPlugin().getHeaders(options), {
    existing: "1",
    "X-Ivy-Host": "openclaw",
    "X-Ivy-Session": "abc",
    "X-Ivy-Trigger": "cron",
  });
});

test("runs in one session have separate triggers", () => {
  const host = loadPlugin();
  host.hooks.before_model_resolve({}, { runId: "turn", sessionId: "s", trigger: "user" });
  host.hooks.before_model_resolve({}, { runId: "flush", sessionId: "s", trigger: "memory" });
  assert.equal(host.getHeaders({ sessionId: "s", requestId: "turn:model:1" })["X-Ivy-Trigger"], "user");
  assert.equal(host.getHeaders({ sessionId: "s", requestId: "flush:model:1" })["X-Ivy-Trigger"], "memory");
});

test("model call outside a run has no session or trigger header", () => {
  assert.deepEqual(loadPlugin().getHeaders(undefined, "wrapSimpleCompletionStreamFn"), { "X-Ivy-Host": "openclaw" });
});

test("oldest runs are evicted", () => {
  const host = loadPlugin();
  for (let index = 0; index < 5000; index++) {
    host.hooks.before_model_resolve({}, { runId: `n${index}`, trigger: "user" });
  }
  assert.equal(host.getHeaders({ requestId: "n0:model:1" })["X-Ivy-Trigger"], undefined);
  assert.equal(host.getHeaders({ requestId: "n4999:model:1" })["X-Ivy-Trigger"], "user");
});

test("session id is percent-encoded", () => {
  assert.equal(loadPlugin().getHeaders({ sessionId: "é\r\nx" })["X-Ivy-Session"], "%C3%A9%0D%0Ax");
});

test("run passes when the router responds", async (t) => {
  const { host, requests } = await startFakeRouter(t, 200, { data: [] });
  assert.deepEqual(await host.hooks.before_agent_run({ prompt: "Hello" }, RUN), { outcome: "pass" });
  assert.deepEqual([requests[0].url, requests[0].body], ["/v1/models", ""]);
});

test("run on a foreign or unknown provider is blocked", async (t) => {
  const { host } = await startFakeRouter(t, 200, {});
  for (const run of [{ ...RUN, modelProviderId: "openai" }, {}, undefined]) {
    const { outcome, reason } = await host.hooks.before_agent_run({}, run);
    assert.deepEqual([outcome, reason], ["block", "foreign_provider"]);
  }
});

for (const [status, body, reason] of [
  [401, {}, "bad_token"],
  [500, {}, "router_down"],
  [200, "<html>", "router_down"],
]) {
  test(`run is blocked after ${status} ${JSON.stringify(body)}`, async (t) => {
    const { host } = await startFakeRouter(t, status, body);
    assert.equal((await host.hooks.before_agent_run({}, RUN)).reason, reason);
  });
}

test("unreachable or unconfigured router fails runs and searches, unless OpenClaw starts it", async (t) => {
  const { host, server, provider } = await startFakeRouter(t, 200, {});
  await once(server.close(), "close");
  for (const unreachableHost of [host, loadPlugin()]) {
    assert.match((await unreachableHost.hooks.before_agent_run({}, RUN)).message, /ivy-router serve/);
    assert.equal((await unreachableHost.runSearch({ query: "q" })).error, "router_down");
  }
  const managedHost = loadPlugin({ ...provider, localService: { command: "ivy-router" } });
  assert.equal((await managedHost.hooks.before_agent_run({}, RUN)).outcome, "pass");
});

test("search sends only the query and the run's session id", async (t) => {
  const { host, requests } = await startFakeRouter(t, 200, { ok: true, content: "found" });
  assert.deepEqual(await host.runSearch({ query: "café", country: "FR", ivySession: "forged" }), { content: "found" });
  const [{ url, headers, body }] = requests;
  assert.deepEqual([url, JSON.parse(body)], ["/v1/tools/ivy_web_search", { query: "café" }]);
  assert.deepEqual([headers["x-ivy-session"], headers.authorization], ["s", "Bearer token"]);
});

test("search with no session is not sent", async (t) => {
  const { host, requests } = await startFakeRouter(t, 200, { ok: true });
  assert.equal((await host.runSearch({ query: "q", ivySession: "forged" }, {})).error, "no_session");
  assert.deepEqual(requests, []);
});

test("router denials and errors are returned to the agent", async (t) => {
  const denyingRouter = await startFakeRouter(t, 200, { ok: false, rule: "private_turn", content: "No." });
  assert.deepEqual(await denyingRouter.host.runSearch({ query: "q" }), { error: "private_turn", message: "No." });
  const toollessRouter = await startFakeRouter(t, 404, { error: { code: "tool_not_found", message: "Off." } });
  const result = await toollessRouter.host.runSearch({ query: "q" });
  assert.deepEqual(result, { error: "tool_not_found", message: "Off." });
});

test("redirect is not followed", async (t) => {
  const redirectTarget = await startFakeRouter(t, 200, { ok: true, content: "found" });
  const { host } = await startFakeRouter(t, 307, {}, { location: redirectTarget.provider.baseUrl });
  assert.ok((await host.runSearch({ query: "q" })).error);
  assert.deepEqual(redirectTarget.requests, []);
});

test("calls to other tools are not modified", () => {
  assert.equal(loadPlugin().hooks.before_tool_call({ toolName: "read", params: {} }, RUN), undefined);
});
