// Implements OpenClaw's `web_search` with the router's `ivy_web_search`.

import { buildSessionHeaders } from "./headers.js";
import { PROVIDER_ID, getProviderConfig, sendRequest } from "./router.js";

const SEARCH_TIMEOUT_MS = 120_000;
const SESSION_PARAMETER = "ivySession";

/**
 * Add the session id of `run` to a `web_search` call's parameters, because a search provider is not given it.
 * Any value that the model put there is overwritten.
 */
export function injectSessionId(call, run) {
  if (call.toolName !== "web_search") return undefined;
  return { params: { ...call.params, [SESSION_PARAMETER]: run?.sessionId ?? "" } };
}

/** Return the definition of the search provider. `getConfig` returns OpenClaw's current config. */
export function createSearchProvider(getConfig) {
  return {
    id: PROVIDER_ID,
    label: PROVIDER_ID,
    hint: "Searches through the router's privacy gate",
    requiresCredential: false,
    envVars: [],
    placeholder: "",
    signupUrl: "",
    credentialPath: "",
    getCredentialValue: () => undefined,
    setCredentialValue: () => {},
    createTool: (context) => ({
      description: "Search the web.",
      parameters: { type: "object", properties: { query: { type: "string" } }, required: ["query"] },
      execute: (params, call) => runSearch(params, context?.config ?? getConfig(), call?.signal),
    }),
  };
}

/** Return a failure instead of throwing it: OpenClaw hides exceptions, and the agent should report the cause. */
async function runSearch(params, config, cancelSignal) {
  const sessionId = params[SESSION_PARAMETER];
  if (!sessionId) return buildErrorResult("no_session", "The search was not run, since it belongs to no conversation.");
  const timeoutSignal = AbortSignal.timeout(SEARCH_TIMEOUT_MS);
  const signal = cancelSignal ? AbortSignal.any([timeoutSignal, cancelSignal]) : timeoutSignal;
  try {
    const request = { body: { query: params.query }, headers: buildSessionHeaders(sessionId), signal };
    const { status, body } = await sendRequest(getProviderConfig(config), "/tools/ivy_web_search", request);
    if (status !== 200) return buildErrorResult(body.error.code, body.error.message);
    return body.ok ? { content: body.content } : buildErrorResult(body.rule, body.content);
  } catch {
    return buildErrorResult("router_down", "The search was not run, since ivy-router is not answering.");
  }
}

function buildErrorResult(code, message) {
  return { error: code, message };
}
