"""An OpenClaw config with comments, an include and another provider. The live tests validate it with OpenClaw."""

SECRET = "hush-" + "4f1c9a77d2"
CUSTOM_CONFIG_TEXT = """\
// Ünsal's agent
{
  update: {checkOnStart: false}, telemetry: {enabled: false},
  logging: {level: 'info'},  /* or debug */
  plugins: {
    allow: [
      "memory-core", // for recall
    ],
  },
  models: {
    catalogRefresh: {enabled: false},
    providers: {
      vendor: {
        // paid monthly
        baseUrl: "http://me:SECRET@127.0.0.1:9/v1", apiKey: "SECRET", api: "openai-completions",
        headers: {name: "SECRET"}, models: [{id: "big", name: "Big"}, {id: "small", name: "Small"}],
      },
    },
  },
  agents: {$include: "./parts/agents.json5"},
  memory: {search: {provider: "openai", fallback: "gemini", remote: {apiKey: "SECRET"}}},
  tools: {
    media: {models: [
      {provider: "vendor", model: "big"},
      {type: "cli", command: "whisper", args: ["--token", "SECRET"], capabilities: ["audio"]},
    ]},
  },
  hooks: {mappings: [{match: {path: "mail"}, action: "agent", model: "vendor/small"}]},
}
""".replace("SECRET", SECRET)
CUSTOM_AGENTS_TEXT = """\
{
  defaults: {
    model: {primary: "vendor/big", fallbacks: ["vendor/small"]}, // the larger model first
    models: {"vendor/big": {alias: "big"}},
    heartbeat: {every: "2h", model: "vendor/small"},
    subagents: {model: "vendor/small"},
  },
  entries: {main: {model: "vendor/big", utilityModel: "vendor/small", memory: {search: {provider: "voyage"}}}},
}
"""


def write_custom_config(state_directory):
    (state_directory / "parts").mkdir(parents=True)
    (state_directory / "openclaw.json").write_text(CUSTOM_CONFIG_TEXT, encoding="utf-8")
    (state_directory / "parts" / "agents.json5").write_text(CUSTOM_AGENTS_TEXT)
