// Points Pi's provider at the role's address and key. The launcher says which in a variable.
//
// A provider that Pi knows keeps its models, each with its own API. Their addresses can differ:
// OpenRouter's end in /api/v1, but in /api for Claude, whose client adds the /v1 by itself.

import { getModels, getProviders } from "@earendil-works/pi-ai/compat";

const ADDS_ITS_VERSION = ["anthropic-messages", "mistral-conversations"];
const trimmed = (url) => url.replace(/\/+$/, "");

// `baseUrl` is where requests are sent, and `upstream` where they end up. With no route, the same.
function addressOf(model, models, baseUrl, upstream) {
  const listed = models.some((each) => trimmed(each.baseUrl) === upstream);
  const own = trimmed(model.baseUrl);
  if (listed && own.startsWith(`${upstream}/`)) return baseUrl + own.slice(upstream.length);
  if (listed && baseUrl === upstream) return own;
  // A route does the same with a path that would have its version twice.
  return ADDS_ITS_VERSION.includes(model.api) ? baseUrl.replace(/\/v1$/, "") : baseUrl;
}

export default function provider(pi) {
  const { name, model, upstream, ...settings } = JSON.parse(process.env.MOSAIC_PI_PROVIDER);
  if (settings.baseUrl && getProviders().includes(name)) {
    const listed = getModels(name);
    const ends = [trimmed(settings.baseUrl), trimmed(upstream)];
    const models = listed.map((each) => ({ ...each, baseUrl: addressOf(each, listed, ...ends) }));
    const addresses = new Set(models.map((each) => each.baseUrl));
    if (addresses.size > 1) settings.models = models;
    else if (addresses.size) settings.baseUrl = models[0].baseUrl;
  } else if (settings.baseUrl) {
    const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
    const sizes = { contextWindow: 128_000, maxTokens: 16_384 };
    settings.api = "openai-completions";
    settings.models = [{ id: model, name: model, reasoning: false, input: ["text"], cost, ...sizes }];
  }
  pi.registerProvider(name, settings);
}
