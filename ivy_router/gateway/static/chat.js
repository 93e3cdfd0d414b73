// The chat panel: a regular client of /v1/chat/completions. The conversation is stored only in this tab's memory.

import { appEvents, readEvents, sendRequest } from "./api.js";
import { createElement, createModelPill, getElement, renderIfChanged } from "./dom.js";

const MODEL_ALIASES = ["auto", "local", "cloud"];
const AUTO_SCROLL_MARGIN_PX = 40;

const chatLog = getElement("chat-log");
const chatInput = getElement("chat-input");
let conversation = createConversation();
let modelsByName = {};
let activeRequest = null; // The AbortController of the request in flight.

export const getConversation = () => conversation;

/** Update the model selector from the status route's `models`. */
export function setChatModels(models) {
  modelsByName = models;
  const chatModelNames = Object.keys(models).filter((name) => models[name].answers);
  const createOptions = () => [...MODEL_ALIASES, ...chatModelNames].map((name) => createElement("option", name));
  renderIfChanged("model-select", chatModelNames, createOptions);
  getElement("embedded-model-note").hidden = !Object.values(models).some((model) => model.starter);
}

function createConversation() {
  return { messages: [], sessionId: crypto.getRandomValues(new Uint32Array(4)).join("-") };
}

async function sendMessage(text) {
  const { messages, sessionId } = conversation;
  const replyText = createElement("div.message-text");
  const attribution = createElement("div.attribution");
  const replyElement = createElement("div.message.reply.pending", replyText, attribution);
  chatLog.append(createElement("div.message.user", createElement("div.message-text", text)), replyElement);
  getElement("chat-empty").hidden = true;
  chatLog.scrollTop = chatLog.scrollHeight;

  const userMessage = { role: "user", content: text };
  const body = { model: getElement("model-select").value, stream: true, messages: [...messages, userMessage] };
  const headers = { "x-ivy-session": sessionId };
  setActiveRequest(new AbortController());
  const { signal } = activeRequest;
  try {
    const response = await sendRequest("v1/chat/completions", { body, headers, signal });
    await renderStream(response, replyText, attribution);
  } catch (error) {
    const notice = signal.aborted ? createElement("p.muted", "Stopped.") : createElement("p.error", error.message);
    updateWithAutoScroll(() => replyElement.append(notice));
    if (!replyText.textContent && !signal.aborted) chatInput.value ||= text;
  }
  if (replyText.textContent) messages.push(userMessage, { role: "assistant", content: replyText.textContent });
  replyElement.classList.remove("pending");
  setActiveRequest(null);
  appEvents.dispatchEvent(new Event("turn"));
}

async function renderStream(response, replyText, attribution) {
  for await (const { error, model, choices } of readEvents(response)) {
    if (error) throw new Error(error.message);
    updateWithAutoScroll(() => {
      // A keep-alive can start the stream before a model is selected. Such a response has no X-Ivy-Reason header.
      if (modelsByName[model] && attribution.dataset.model !== model) {
        attribution.dataset.model = model;
        const reason = createElement("span.muted", response.headers.get("x-ivy-reason"));
        attribution.replaceChildren(createModelPill(model, modelsByName[model]), reason);
      }
      const content = choices[0]?.delta.content;
      if (content) replyText.append(content);
    });
  }
}

/** Call `updateLog`, then scroll to the bottom if the log was at the bottom before. */
function updateWithAutoScroll(updateLog) {
  const wasAtBottom = chatLog.scrollHeight - chatLog.scrollTop - chatLog.clientHeight < AUTO_SCROLL_MARGIN_PX;
  updateLog();
  if (wasAtBottom) chatLog.scrollTop = chatLog.scrollHeight;
}

function setActiveRequest(controller) {
  activeRequest = controller;
  getElement("send-button").textContent = controller ? "Stop" : "Send";
  chatLog.setAttribute("aria-busy", Boolean(controller));
}

getElement("chat-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = chatInput.value.trim();
  if (activeRequest) {
    activeRequest.abort();
  } else if (text) {
    chatInput.value = "";
    sendMessage(text);
  }
});
chatInput.addEventListener("keydown", (event) => {
  if (event.key === "Escape") activeRequest?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!activeRequest) getElement("chat-form").requestSubmit();
});
getElement("new-chat").addEventListener("click", () => {
  activeRequest?.abort();
  conversation = createConversation();
  chatLog.replaceChildren();
  getElement("chat-empty").hidden = false;
  chatInput.focus();
});
