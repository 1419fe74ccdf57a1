site_name: monge
site_description: Optimal transport and Wasserstein barycenters
hooks: [docs/hooks.py]
exclude_docs: hooks.py
theme: readthedocs
use_directory_urls: false
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            docstring_options: {warnings: false}
nav:
  - index.md
  - tutorial.md
  - gallery.md
  - migrating.md
  - conventions.md
  - Guides:
      - geometries.md
      - transport.md
      - exact.md
      - barycenters.md
      - losses.md
      - gradients.md
      - devices.md
      - many.md
      - continuous.md
      - gromov.md
      - flows.md
      - quantum.md
      - plot.md
  - Without code:
      - command.md
      - files.md
  - reference.md
  - limits.md
  - benchmarks.md
  - topics.md
  - internals.md
