// The preview panel: shows a message beside the payload of a dry run with the model `cloud`.

import { appEvents, sendRequest } from "./api.js";
import { getConversation } from "./chat.js";
import { createElement, getElement } from "./dom.js";
import { formatCode, formatCount } from "./format.js";

const DEBOUNCE_MS = 300;
// The pattern has one capture group, so `split` puts the placeholders at the odd indices.
const PLACEHOLDER_PATTERN = /(IVY_[A-Z]+_[0-9a-f]{10}|\[IVY_WITHHELD[^\]]{0,40}\])/;
const EXAMPLES = [
  {
    title: "Contact details",
    systemPrompt: "",
    text:
      "Draft a short note to Marta Kowalski (marta.k@kowalski.example, +44 20 7946 0958) " +
      "to move the code review to Friday.",
  },
  {
    title: "A private matter",
    systemPrompt: "",
    text: "My doctor doubled my antidepressant last week. Is it normal to sleep badly?",
  },
  {
    title: "An agent’s notes",
    systemPrompt: "You are a concise assistant.\nMy therapist changed my medication in March.",
    text: "Explain how a B-tree stays balanced.",
  },
];

let modelsByName = {};
let activeRequest; // The AbortController of the newest dry run.
let debounceTimer;

/** Store the status route's `models`. */
export function setPreviewModels(models) {
  modelsByName = models;
}

async function updatePreview() {
  activeRequest?.abort();
  activeRequest = new AbortController();
  const { signal } = activeRequest;
  const text = getElement("preview-input").value;
  if (!text.trim()) {
    renderPreview("", [], []);
    return;
  }

  const systemPrompt = getElement("system-input").value;
  const messages = systemPrompt.trim() ? [{ role: "system", content: systemPrompt }] : [];
  const headers = {};
  if (getElement("include-chat").checked) {
    messages.push(...getConversation().messages);
    headers["x-ivy-session"] = getConversation().sessionId;
  }
  messages.push({ role: "user", content: text });

  async function fetchExplanation(model) {
    const response = await sendRequest("v1/explain", { body: { model, messages }, headers, signal });
    return response.json();
  }

  try {
    const [cloudExplanation, autoExplanation] = await Promise.all(["cloud", "auto"].map(fetchExplanation));
    if (cloudExplanation.location === "cloud") renderCloudPreview(messages, cloudExplanation, autoExplanation);
    else renderLocalPreview(messages, cloudExplanation);
  } catch (error) {
    if (!signal.aborted) renderPreview("danger", [error.message], []);
  }
}

function renderPreview(colorClass, verdictNodes, panes) {
  getElement("verdict").className = colorClass;
  getElement("verdict").replaceChildren(...verdictNodes);
  getElement("preview").replaceChildren(...panes);
  getElement("preview-empty").hidden = verdictNodes.length > 0;
}

function renderCloudPreview(messages, { model, payload, masked, withheld }, autoExplanation) {
  const systemMessages = payload.system ? [{ role: "system", content: payload.system }] : [];
  const cloudMessages = [...systemMessages, ...payload.messages];
  const cloudTexts = cloudMessages.map(getMessageText);
  const isAligned = cloudMessages.length === messages.length;
  const originalParts = messages.map(({ role, content }, index) =>
    createPart(role, isAligned ? highlightReplacedText(content, cloudTexts[index]) : content),
  );
  const cloudParts = cloudMessages.map(({ role }, index) => createPart(role, highlightPlaceholders(cloudTexts[index])));
  const payloadElement = createElement("pre", highlightPlaceholders(JSON.stringify(payload, null, 2)));

  let summary = ` ${describeRedactions(masked, withheld)}.`;
  if (autoExplanation.location === "local") {
    summary += ` Unless you ask for the cloud, ${autoExplanation.model} answers it locally.`;
  }
  const panes = [
    createPane("You wrote", originalParts),
    createPane(`${model} would receive`, cloudParts),
    createElement("details.payload", createElement("summary", "The exact payload"), payloadElement),
  ];
  renderPreview("cloud", [createElement("strong", "May leave."), summary], panes);
}

function renderLocalPreview(messages, explanation) {
  const lastIndex = messages.length - 1;
  const originalParts = messages.map(({ role, content }, index) =>
    createPart(role, index === lastIndex ? highlightSentences(content, explanation.flagged) : content),
  );
  const panes = [
    createPane("You wrote", originalParts),
    createPane("The cloud would receive", createElement("p.empty", "Nothing.")),
  ];
  renderPreview("local", [createElement("strong", "Nothing leaves."), ` ${describeLocalReason(explanation)}`], panes);
}

function describeRedactions(masked, withheld) {
  const descriptions = [];
  if (masked.length) descriptions.push(`${formatCount(masked.length, "value")} masked`);
  const rules = [...new Set(withheld.map(({ rule }) => formatCode(rule)))].join(", ");
  if (rules) descriptions.push(`${formatCount(withheld.length, "part")} withheld (${rules})`);
  return descriptions.join(", ") || "Nothing needs hiding";
}

function describeLocalReason({ sensitivity, rule, reason, refusal }) {
  if (sensitivity !== "public") {
    return `This turn is ${sensitivity} (rule: ${rule}), so only a local model may read it.`;
  }
  const hasCloudModel = Object.values(modelsByName).some((model) => model.answers && model.location === "cloud");
  if (!hasCloudModel) {
    return "This message is public, but the config names no cloud model. Add one to see what it would get.";
  }
  return refusal ?? `${reason[0].toUpperCase()}${reason.slice(1)}.`;
}

function getMessageText({ content }) {
  return Array.isArray(content) ? content.map((part) => part.text).join("\n") : content;
}

function createPane(title, parts) {
  return createElement("div.pane", createElement("h3", title), parts);
}

function createPart(role, content) {
  return createElement("div.part", createElement("span.role", role), createElement("div.message-text", content));
}

function createHighlight(text, placeholder) {
  return createElement(placeholder.startsWith("[") ? "mark.withheld" : "mark.masked", text);
}

function highlightPlaceholders(text) {
  const segments = text.split(PLACEHOLDER_PATTERN);
  return segments.map((segment, index) => (index % 2 === 1 ? createHighlight(segment, segment) : segment));
}

/** Highlight each span of `originalText` that is a placeholder in `cloudText`. Unaligned text is unchanged. */
function highlightReplacedText(originalText, cloudText) {
  const segments = cloudText.split(PLACEHOLDER_PATTERN);
  const prefix = segments[0];
  const suffix = segments.at(-1);
  if (segments.length === 1 || !originalText.startsWith(prefix) || !originalText.endsWith(suffix)) return originalText;
  const suffixStart = originalText.length - suffix.length;
  const nodes = [prefix];
  let start = prefix.length;
  for (let index = 1; index < segments.length; index += 2) {
    const unchangedText = segments[index + 1];
    const isLastPlaceholder = index + 2 === segments.length;
    const end = isLastPlaceholder ? suffixStart : originalText.indexOf(unchangedText, start + 1);
    if (end < start) return originalText;
    nodes.push(createHighlight(originalText.slice(start, end), segments[index]), unchangedText);
    start = end + unchangedText.length;
  }
  return nodes;
}

function highlightSentences(text, sentences) {
  const matches = sentences.map((sentence) => ({ start: text.indexOf(sentence), sentence }));
  matches.sort((first, second) => first.start - second.start);
  const nodes = [];
  let offset = 0;
  for (const { start, sentence } of matches) {
    if (start < offset) continue;
    nodes.push(text.slice(offset, start), createElement("mark.withheld", sentence));
    offset = start + sentence.length;
  }
  return [...nodes, text.slice(offset)];
}

for (const { title, systemPrompt, text } of EXAMPLES) {
  const button = createElement("button.chip", title);
  button.addEventListener("click", () => {
    getElement("system-input").value = systemPrompt;
    getElement("system-details").open = Boolean(systemPrompt);
    getElement("preview-input").value = text;
    updatePreview();
  });
  getElement("examples").append(button);
}
getElement("preview-panel").addEventListener("input", () => {
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(updatePreview, DEBOUNCE_MS);
});
appEvents.addEventListener("turn", updatePreview);
