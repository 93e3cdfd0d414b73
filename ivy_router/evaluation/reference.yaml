# The config that the shipped regression set is replayed against. None of these models is ever called.
models:
  - {name: brain, provider: ollama, model: "qwen3:8b"}
  - {name: box, provider: ollama, model: "qwen3:32b"}
  - {name: flash, provider: deepseek, model: deepseek-v4-flash}
  - {name: deep, provider: deepseek, model: deepseek-v4-pro}
  - {name: claude, provider: claude-cli, model: opus}
tools:
  delegate_work: {workers: [box, claude]}
  ivy_web_search: {provider: duckduckgo}
  analyze_image: {services: [saucenao, trace.moe]}
privacy:
  keywords: [project heron]
  sealed_keywords: [black ledger]
  names: [Odile Varenne]
  blocked_ids: ["880011223344556677"]
routing:
  signals:
    keywords:
      - {name: infrastructure, keywords: [terraform, kubernetes, déploiement]}
      - {name: schema-change, keywords: [schema, migration], operator: AND}
      - {name: verse, keywords: [haiku, limerick]}
      - {name: urgent, keywords: [outage]}
  decisions:
    - {name: infrastructure, priority: 50, conditions: [{type: keyword, name: infrastructure}], model_refs: [deep]}
    - {name: schemas, priority: 40, conditions: [{type: keyword, name: schema-change}], model_refs: [deep, flash]}
    - {name: verse, priority: 60, conditions: [{type: keyword, name: verse}], model_refs: [box]}
    - name: incident
      priority: 90
      conditions: [{type: keyword, name: urgent}, {type: category, name: code}]
      model_refs: [flash]
