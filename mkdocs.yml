site_name: Orchestra
site_description: Agent pipelines made of small, fast sub-agents
site_dir: build/site
strict: true
hooks: [scripts/site_hooks.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Getting started:
      - install.md
      - tutorials/pipeline.md
      - tutorials/takeover.md
      - tutorials/coding-agent.md
  - Guides:
      - Pipelines:
          - pipelines.md
          - declared.md
          - reasoner.md
          - frameworks.md
      - Built-in sub-agents:
          - agents.md
          - extractor.md
          - tool-lookup.md
          - router.md
          - summarizer.md
          - validator.md
          - triage.md
          - run.md
      - Your own jobs:
          - teaching.md
          - takeover.md
          - evaluation.md
          - examples.md
      - Coding agents:
          - proxy.md
          - hooks.md
          - mcp.md
          - compaction.md
          - transcripts.md
      - Time and cost:
          - tracing.md
          - dashboard.md
      - Models:
          - engine.md
          - structured-output.md
          - models.md
          - hosted.md
          - cuda.md
          - distill.md
      - Services:
          - server.md
          - sessions.md
          - approvals.md
          - durable.md
          - scaling.md
  - Concepts:
      - concepts.md
      - confidence.md
      - records.md
      - encoders.md
  - Reference:
      - reference/commands.md
      - reference/variables.md
      - reference/python.md
      - troubleshooting.md
  - The project:
      - scores.md
      - speed.md
      - CHANGELOG.md
      - architecture.md
