"""DefenseClaw `routing:` blocks for the tests of the schema and of the import command."""

BLOCK = """\
routing:
  enabled: true
  version: "0.3.0"
  port: 8080
  algorithm: static
  models:
    - name: fast
      provider: openai
      model: gpt-4o-mini
      base_url: https://api.openai.com
      api_key_env: OPENAI_API_KEY
    - name: deep
      provider: openai
      model: gpt-4.1
      base_url: https://api.openai.com
      api_key_env: OPENAI_API_KEY
  signals:
    keywords:
      - name: code-request
        keywords: ["debug", "implement", "refactor"]
        operator: OR
  decisions:
    - name: code
      priority: 100
      conditions:
        - type: keyword
          name: code-request
      model_refs: [deep]
    - name: default
      priority: 1
      model_refs: [fast]
"""
DISABLED_BLOCK = BLOCK.replace("enabled: true", "enabled: false")
