# `make docs` builds target/site from the repository's own pages.
site_name: strideview
site_dir: target/site
use_directory_urls: false # So that it works from a folder, with no server.
strict: true
hooks: [.site/hooks.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, toc.integrate]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }
nav:
  - Overview: README.md
  - Tutorial: docs/tutorial.md
  - Recipes: docs/recipes.md
  - Topics:
      - docs/views.md
      - docs/batches.md
      - docs/frames.md
      - docs/loaders.md
      - docs/streams.md
      - docs/checkpoints.md
      - docs/interop.md
      - docs/processes.md
      - docs/leases.md
      - docs/named-axes.md
      - docs/devices.md
      - docs/cuda.md
      - The Rust crate: rust/core/README.md
  - Look up:
      - docs/reference.md
      - docs/performance.md
      - docs/safety.md
      - docs/platforms.md
      - CHANGELOG.md
  - Contribute:
      - CONTRIBUTING.md
      - docs/architecture.md
