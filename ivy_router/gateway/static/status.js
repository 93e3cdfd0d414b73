// Totals, budgets, model health and health issues.

import { createElement, createModelPill, getElement, renderIfChanged } from "./dom.js";
import { formatCode, formatCount, formatDollars, formatNumber, formatTime } from "./format.js";

const BUDGET_WARNING_FRACTION = 0.8;
const BUDGET_TITLES = { cost: "Spend", cloud_calls: "Cloud calls", claude_calls: "Claude CLI runs" };
const BUDGET_NAMES = Object.keys(BUDGET_TITLES);
const ISSUE_TITLES = {
  config: "The config is invalid, so nothing leaves this machine.",
  restart: "Restart the router to apply these settings:",
  detectors: "The detectors did not load, so nothing leaves this machine.",
  store: "The store cannot be read, so nothing leaves this machine.",
  models: "A model keeps failing.",
  journal: "The journal cannot be written.",
};
const MODEL_STATE_BADGES = {
  ok: { colorClass: "local", text: "answering" },
  untried: { colorClass: "idle", text: "not used yet" },
  failing: { colorClass: "warn", text: "failing" },
  resting: { colorClass: "danger", text: "resting" },
};

/** Show `text` in the status pill of the page header. */
export function renderStatusPill(colorClass, text) {
  const pill = getElement("router-status");
  pill.className = `pill ${colorClass}`;
  pill.hidden = false;
  renderIfChanged("router-status", text, () => [text]);
}

/** Render the response of the status route, except its turns. */
export function renderStatus({ loaded, problems: issues, totals, budgets, models, journal, started_at: startedAt }) {
  if (!loaded) renderStatusPill("warn", "Loading the detectors");
  else if (Object.keys(issues).length) renderStatusPill("warn", "Degraded");
  else renderStatusPill("local", "Live");
  renderIfChanged("health-issues", issues, () => Object.entries(issues).map(createIssueBanner));
  renderIfChanged("totals", [totals, budgets, startedAt], () => createTotalTiles(totals, budgets.cost, startedAt));
  renderIfChanged("budgets", budgets, () => BUDGET_NAMES.map((name) => createBudget(name, budgets[name])));
  renderIfChanged("models", models, () => Object.entries(models).map(createModelRow));
  renderIfChanged("journal", journal.on, () => [journal.on ? "Journal on" : "In memory only"]);
}

function createIssueBanner([component, detail]) {
  const title = createElement("strong", ISSUE_TITLES[component]);
  const detailSentence = ` ${detail}. `.replace("..", ".");
  return createElement("p.banner", title, detailSentence, createElement("code", "ivy-router doctor"), " says more.");
}

function createTotalTiles(totals, costBudget, startedAt) {
  const costText = costBudget.used === null ? "?" : formatDollars(costBudget.used);
  const maskedText = `${formatCount(totals.masked, "value")} masked`;
  return [
    createLocalShareTile(totals, startedAt),
    createTile("Kept private", formatNumber(totals.kept_private), `of ${formatCount(totals.turns, "turn")}`),
    createTile("Left this machine", formatCount(totals.outside_calls, "call"), maskedText),
    createTile("Spend today", costText, `of ${formatDollars(costBudget.ceiling)}`),
  ];
}

function createLocalShareTile(totals, startedAt) {
  const localCount = totals.answered_locally;
  const answerCount = localCount + totals.answered_in_the_cloud;
  const startDate = new Date(startedAt * 1000);
  const isToday = startDate.toDateString() === new Date().toDateString();
  const period = `since ${isToday ? formatTime(startedAt) : startDate.toLocaleDateString()}`;
  if (!answerCount) return createTile("Local share", "–", `no answer ${period}`);
  const caption = `${formatNumber(localCount)} of ${formatCount(answerCount, "answer")} ${period}`;
  return createTile("Local share", `${Math.round((100 * localCount) / answerCount)}%`, caption);
}

function createTile(title, value, caption) {
  const descriptions = [createElement("dd.total-value", value), createElement("dd.muted", caption)];
  return createElement("div.card", createElement("dt", title), descriptions);
}

function createBudget(name, { used, ceiling: limit }) {
  const usedFraction = limit ? (used ?? 0) / limit : 0;
  const progressBar = createElement("progress");
  progressBar.value = usedFraction;
  if (usedFraction >= 1) progressBar.className = "danger";
  else if (usedFraction >= BUDGET_WARNING_FRACTION) progressBar.className = "warn";
  const usage = createElement("span.muted", describeBudgetUsage(name, used, limit));
  return createElement("label.budget", createElement("span", BUDGET_TITLES[name]), usage, progressBar);
}

function describeBudgetUsage(name, used, limit) {
  if (used === null) return "unknown";
  if (!limit) return "none allowed";
  const formatAmount = name === "cost" ? formatDollars : formatNumber;
  return `${formatAmount(used)} of ${formatAmount(limit)}`;
}

function createModelRow([name, modelStatus]) {
  const { provider, model, answers: isChatModel, state, last_failure: lastFailure } = modelStatus;
  const { colorClass, text } = MODEL_STATE_BADGES[state];
  const description = createElement("span.muted", `${provider} · ${model}${isChatModel ? "" : " · answers no turn"}`);
  const health = createElement(`span.health.${colorClass}`, lastFailure ? `${text}: ${formatCode(lastFailure)}` : text);
  return createElement("li", createModelPill(name, modelStatus), description, health);
}
