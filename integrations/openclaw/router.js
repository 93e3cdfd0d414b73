// The HTTP client for the router. Its URL and token come from OpenClaw's provider entry.

import http from "node:http";
import https from "node:https";
import { text as readText } from "node:stream/consumers";

export const PROVIDER_ID = "ivy-router";

/** Return the router's provider entry in OpenClaw's `config`. Throw if it has no `baseUrl`. */
export function getProviderConfig(config) {
  const provider = config?.models?.providers?.[PROVIDER_ID];
  if (!provider?.baseUrl) throw new Error(`models.providers.${PROVIDER_ID}.baseUrl is not set`);
  return provider;
}

/**
 * Send a POST to `path` if there is a `body`, else a GET, and return the status and the parsed response body.
 * `fetch` is unsuitable: OpenClaw routes it through any proxy in the environment, and it follows redirects.
 */
export async function sendRequest(provider, path, { body, headers, signal }) {
  const url = new URL(provider.baseUrl.replace(/\/+$/, "") + path);
  const requestHeaders = { ...headers, "Content-Type": "application/json" };
  if (typeof provider.apiKey === "string") requestHeaders.Authorization = `Bearer ${provider.apiKey}`;
  const options = { method: body ? "POST" : "GET", headers: requestHeaders, agent: false, signal };
  const transport = url.protocol === "https:" ? https : http;
  const response = await new Promise((resolve, reject) => {
    const request = transport.request(url, options, resolve);
    request.on("error", reject);
    request.end(body && JSON.stringify(body));
  });
  return { status: response.statusCode, body: JSON.parse(await readText(response)) };
}
