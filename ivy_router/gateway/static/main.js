// The dashboard's entry point: logs in with a token, and polls the status.

import {
  TOKEN_REJECTED_MESSAGE,
  appEvents,
  clearToken,
  getToken,
  saveToken,
  saveTokenFromUrl,
  sendRequest,
} from "./api.js";
import { setChatModels } from "./chat.js";
import { getElement } from "./dom.js";
import { setPreviewModels } from "./preview.js";
import { renderStatus, renderStatusPill } from "./status.js";
import { getNewestTurnTimestamp, renderTurns } from "./turns.js";

const POLL_INTERVAL_MS = 1500;
let pollTimer;

function showLoginForm(errorMessage = "") {
  clearToken();
  for (const id of ["dashboard", "router-status", "lock-button"]) getElement(id).hidden = true;
  getElement("login-form").hidden = false;
  getElement("login-error").textContent = errorMessage;
  getElement("token").focus();
}

async function refreshDashboard() {
  if (!getToken()) return;
  try {
    const response = await sendRequest(`dashboard/status?after=${getNewestTurnTimestamp()}`);
    const status = await response.json();
    for (const id of ["dashboard", "lock-button"]) getElement(id).hidden = false;
    getElement("login-form").hidden = true;
    renderStatus(status);
    renderTurns(status);
    setChatModels(status.models);
    setPreviewModels(status.models);
  } catch {
    if (getToken()) renderStatusPill("danger", "Cannot reach the router");
  }
  clearTimeout(pollTimer);
  if (!document.hidden) pollTimer = setTimeout(refreshDashboard, POLL_INTERVAL_MS);
}

function openDashboard() {
  saveTokenFromUrl();
  if (getToken()) refreshDashboard();
  else showLoginForm();
}

getElement("login-form").addEventListener("submit", (event) => {
  event.preventDefault();
  saveToken(getElement("token").value);
  getElement("token").value = "";
  refreshDashboard();
});
getElement("lock-button").addEventListener("click", () => {
  clearToken();
  location.reload(); // Reloading also discards the chat.
});
appEvents.addEventListener("unauthorized", () => showLoginForm(TOKEN_REJECTED_MESSAGE));
appEvents.addEventListener("turn", refreshDashboard);
document.addEventListener("visibilitychange", refreshDashboard);
addEventListener("hashchange", openDashboard);
openDashboard();
