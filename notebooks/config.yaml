# The notebooks' config. Their runs are simulated, so no model is called and no key is needed.
models:
  - {name: brain, provider: ollama, model: "qwen3:8b"}
  - {name: flash, provider: deepseek, model: deepseek-v4-flash, price: {input: 0.15, output: 0.6}}
  - {name: deep, provider: deepseek, model: deepseek-v4-pro, price: {input: 0.5, output: 2.0}}
tools:
  ivy_web_search: {provider: duckduckgo}
