// Adds the host, session and trigger headers to each model call.

const MAX_TRACKED_RUNS = 4096;
const TRIGGERS_KEY = Symbol.for("ivy-router.triggers");

// OpenClaw loads a plugin several times in one process, and a hook and a model call may run in different copies.
// The key is the run id, not the session id, because a memory flush runs inside the owner's session.
globalThis[TRIGGERS_KEY] ??= new Map();
const triggersByRunId = globalThis[TRIGGERS_KEY];

/** Record the trigger of `run`, evicting the oldest run beyond MAX_TRACKED_RUNS. */
export function recordTrigger(run) {
  if (!run?.runId || !run.trigger) return;
  triggersByRunId.set(run.runId, run.trigger);
  if (triggersByRunId.size > MAX_TRACKED_RUNS) {
    const [oldestRunId] = triggersByRunId.keys();
    triggersByRunId.delete(oldestRunId);
  }
}

/** Return the host header, and the session header if there is a `sessionId`. */
export function buildSessionHeaders(sessionId) {
  // The suffix after the colon counts compactions, and a conversation's labels must persist across those.
  const baseSessionId = String(sessionId ?? "").replace(/:\d+$/, "");
  const headers = { "X-Ivy-Host": "openclaw" };
  if (baseSessionId) headers["X-Ivy-Session"] = encodeHeaderValue(baseSessionId);
  return headers;
}

/** Wrap OpenClaw's `streamFn` so that each call carries the headers. */
export function wrapStreamFunction({ streamFn }) {
  if (!streamFn) return undefined;
  return (model, context, options) => {
    const headers = { ...options?.headers, ...buildSessionHeaders(options?.sessionId) };
    // Compaction, titles and image descriptions belong to no run, so they have no trigger.
    const runId = String(options?.requestId).replace(/:model:\d+$/, "");
    const trigger = triggersByRunId.get(runId);
    if (trigger) headers["X-Ivy-Trigger"] = encodeHeaderValue(trigger);
    return streamFn(model, context, { ...options, headers });
  };
}

/** Percent-encode every character of `text` that is not printable ASCII. */
function encodeHeaderValue(text) {
  return text.toWellFormed().replace(/[^\x20-\x7e]+/g, encodeURIComponent);
}
