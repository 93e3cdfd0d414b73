// The list of recent turns, and the selected turn's path on the graph.

import { sendRequest } from "./api.js";
import { createElement, createModelPill, getElement } from "./dom.js";
import { formatCode, formatCount, formatDollars, formatDuration, formatTime } from "./format.js";

const MAX_TURNS = 50;
const UNFINISHED_OUTCOMES = ["hung_up", "failed"];
const OUTCOME_BADGES = {
  refused: { colorClass: "danger", text: "refused" },
  failed: { colorClass: "danger", text: "error" },
  hung_up: { colorClass: "warn", text: "stopped" },
  tool: { colorClass: "idle", text: "tool call" },
};

const buttonsByTurn = new Map(); // Oldest turn first.
let selectedTurn = null;
let renderedTurn; // The turn whose path is displayed or being fetched.

const getNewestTurn = () => [...buttonsByTurn.keys()].at(-1) ?? null;
export const getNewestTurnTimestamp = () => getNewestTurn()?.at ?? 0;

/** Add the new `turns` of a status response to the list, and remove the oldest beyond MAX_TURNS. */
export function renderTurns({ turns, models }) {
  const previousTimestamp = getNewestTurnTimestamp();
  for (const turn of turns) {
    if (turn.at <= previousTimestamp) continue;
    const button = createTurnButton(turn, models);
    buttonsByTurn.set(turn, button);
    getElement("turns").prepend(createElement("li", button));
  }
  for (const turn of [...buttonsByTurn.keys()].slice(0, -MAX_TURNS)) {
    buttonsByTurn.get(turn).parentElement.remove();
    buttonsByTurn.delete(turn);
  }
  getElement("turns-empty").hidden = buttonsByTurn.size > 0;
  // The selection follows the newest turn until the user selects an older one.
  const isOlderTurnSelected = buttonsByTurn.has(selectedTurn) && selectedTurn.at !== previousTimestamp;
  selectTurn(isOlderTurnSelected ? selectedTurn : getNewestTurn());
}

function createTurnButton(turn, models) {
  const badge = OUTCOME_BADGES[turn.outcome];
  const pill = badge
    ? createElement(`span.pill.${badge.colorClass}`, badge.text)
    : createModelPill(turn.answerer.model, models[turn.answerer.model]);
  const time = createElement("span.muted.turn-time", `${formatDuration(turn.seconds)} · ${formatTime(turn.at)}`);
  const toolNames = new Set(turn.tools.map(({ tool }) => tool));
  const reasonText = [describeCause(turn), ...toolNames].filter(Boolean).join(" · ");
  const button = createElement("button", pill, time, createElement("span.muted.turn-reason", reasonText));
  button.addEventListener("click", () => selectTurn(turn));
  return button;
}

function describeCause(turn) {
  const [firstFailure] = turn.setbacks;
  if (firstFailure) return `after ${firstFailure.model} (${formatCode(firstFailure.code)})`;
  return turn.why ?? formatCode(turn.code ?? "");
}

/** Show the details and the path of `turn`, or the plain graph if it is null. */
async function selectTurn(turn) {
  selectedTurn = turn;
  if (renderedTurn === turn) return;
  renderedTurn = turn;
  for (const [listedTurn, button] of buttonsByTurn) {
    button.setAttribute("aria-pressed", listedTurn === turn);
    button.tabIndex = listedTurn === turn ? 0 : -1;
  }
  const caption = turn ? `The turn at ${formatTime(turn.at)}` : "A turn’s path is highlighted here";
  getElement("graph-caption").textContent = caption;
  getElement("turn-details").replaceChildren(...(turn ? createTurnDetails(turn) : []));
  try {
    await renderGraph(turn);
  } catch {
    renderedTurn = undefined; // The next poll retries.
  }
}

async function renderGraph(turn) {
  const nodeTimings = (turn?.trail ?? []).filter(([node]) => node !== "other");
  const serializedTimings = nodeTimings.map((timing) => timing.join(":")).join(",");
  const cutParameter = UNFINISHED_OUTCOMES.includes(turn?.outcome) ? "&cut" : "";
  const response = await sendRequest(`dashboard/graph?trail=${serializedTimings}${cutParameter}`);
  const svgBlob = await response.blob();
  if (renderedTurn !== turn) return;
  const image = getElement("graph");
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(svgBlob);
  image.alt = turn ? `Path: ${nodeTimings.map(([node]) => node).join(", ")}` : "The graph that routes every turn";
}

function createTurnDetails({ decided: decision, sent: payloads, setbacks: failures, tools, withheld, code }) {
  const cloudPayloads = payloads.filter(({ location }) => location === "cloud");
  const textsByTitle = {
    Judged: decision && describeDecision(decision),
    Left: cloudPayloads.map(describePayload).join("; ") || "nothing",
    Withheld: describeCounts(withheld),
    Fallbacks: [...new Set(failures.map(describeFailure))].join("; "),
    Tools: tools.map(({ tool, outcome }) => `${tool} (${formatCode(outcome)})`).join("; "),
    Ended: code && formatCode(code),
  };
  return Object.entries(textsByTitle)
    .filter(([, text]) => text)
    .map(([title, text]) => createElement("div", createElement("dt", title), createElement("dd", text)));
}

function describeDecision({ grounds: inputs, score }) {
  return `${inputs.category}, difficulty ${inputs.difficulty.toFixed(2)}, score ${score.toFixed(2)}`;
}

function describePayload({ channel, size: sizeBytes, cost, masked }) {
  const descriptions = [`${formatCount(sizeBytes, "byte")} to ${channel}`, formatDollars(cost)];
  const maskedText = describeCounts(masked);
  if (maskedText) descriptions.push(`masked ${maskedText}`);
  return descriptions.join(" · ");
}

function describeFailure({ model, stage, code }) {
  return `${model} ${stage === "gate" ? "was denied by the gate" : "gave no answer"} (${formatCode(code)})`;
}

function describeCounts(countsByCode) {
  return Object.entries(countsByCode)
    .map(([code, count]) => `${count} ${formatCode(code)}`)
    .join(", ");
}

getElement("base-url").textContent = new URL("v1", location.href).href;
getElement("turns").addEventListener("keydown", (event) => {
  const currentItem = event.target.closest("li");
  const itemsByKey = { ArrowDown: currentItem?.nextElementSibling, ArrowUp: currentItem?.previousElementSibling };
  const targetItem = itemsByKey[event.key];
  if (!targetItem) return;
  event.preventDefault();
  targetItem.firstChild.focus();
  targetItem.firstChild.click();
});
