site_name: vecconn
strict: true
theme:
  name: material
  font: false
  features: [content.code.copy]
exclude_docs: '*.py'
validation:
  anchors: warn
markdown_extensions: [attr_list, md_in_html, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
nav:
  - index.md
  - compiling.md
  - mujoco.md
  - migration.md
  - auto-reset.md
  - environments.md
  - connector.md
  - workers.md
  - training.md
  - studies.md
  - exporting.md
  - many-agents.md
  - schola.md
  - ray.md
  - gpu.md
  - benchmarks.md
  - architecture.md
  - extending.md
  - reference.md
