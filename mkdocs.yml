site_name: vecconn
strict: true
theme:
  name: material
  font: false
  features: [content.code.copy]
validation:
  anchors: warn
markdown_extensions: [attr_list, md_in_html, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            members_order: source
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - index.md
  - compiling.md
  - migration.md
  - auto-reset.md
  - environments.md
  - connector.md
  - workers.md
  - training.md
  - many-agents.md
  - schola.md
  - ray.md
  - gpu.md
  - benchmarks.md
  - architecture.md
  - reference.md
