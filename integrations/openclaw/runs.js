// Lets a run start only on the router, and only if the router responds. Otherwise OpenClaw retries for 80 seconds.

import { PROVIDER_ID, getProviderConfig, sendRequest } from "./router.js";

const PROBE_TIMEOUT_MS = 10_000; // After 15 s, OpenClaw abandons a hook and reports no reason.
const PASS_RESULT = { outcome: "pass" };
const BLOCK_MESSAGES = {
  foreign_provider:
    `this run would go round ivy-router. Choose the model ${PROVIDER_ID}/auto, ` + "and run `ivy-router doctor`.",
  router_down: "ivy-router is not answering. Start it with `ivy-router serve`.",
  bad_token: "ivy-router refuses OpenClaw's token. Run `ivy-router openclaw install`.",
};

/** Return the `before_agent_run` result for `run`. */
export async function checkRun(run, getConfig) {
  if (run?.modelProviderId !== PROVIDER_ID) return buildBlockResult("foreign_provider");
  try {
    const provider = getProviderConfig(getConfig());
    if (provider.localService) return PASS_RESULT; // OpenClaw starts the router itself, after this hook.
    const { status } = await sendRequest(provider, "/models", { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) });
    // The probe sends no token unless `apiKey` is a string, so in that case a 401 only shows that the router is up.
    if (status === 401) return typeof provider.apiKey === "string" ? buildBlockResult("bad_token") : PASS_RESULT;
    return status === 200 ? PASS_RESULT : buildBlockResult("router_down");
  } catch {
    return buildBlockResult("router_down");
  }
}

function buildBlockResult(reason) {
  return { outcome: "block", reason, message: BLOCK_MESSAGES[reason] };
}
