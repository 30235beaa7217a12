site_name: driftwell
site_description: Fast stochastic dynamics and Bayesian filtering for models written in plain NumPy

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Choosing a method: choosing.md
      - Coming from other tools: coming-from.md
      - Gallery: gallery.md
  - Models:
      - Writing a model: models.md
      - Discrete time, events and reactions: events.md
      - Ready models: ready-models.md
      - Coloured noise: coloured-noise.md
  - Dynamics:
      - Simulation: simulation.md
      - Densities: densities.md
      - Passage times: passages.md
      - Selection: selection.md
      - Generalised coordinates: generalised.md
  - Inference:
      - Filtering: filtering.md
      - Using a belief: beliefs.md
      - Generalised filtering: generalised-filtering.md
      - Action: action.md
      - Wrong models: misspecified.md
      - Fitting: fitting.md
      - Likelihoods and posteriors: posteriors.md
      - Panels: panels.md
  - The Python stack:
      - Data: data.md
      - Plots: plots.md
      - Progress, threads and clusters: parallel.md
  - Reference:
      - API: api.md
      - Limits: limits.md
      - Performance: performance.md
      - Contributing: contributing.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks: [tools/docs_hooks.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
