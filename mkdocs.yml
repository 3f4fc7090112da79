site_name: keras-lowdose
strict: true
use_directory_urls: false  # so that the built site also opens from a folder
theme:
  name: mkdocs
  highlightjs: false  # it would be loaded from another host
hooks: [docs/commands.py]
exclude_docs: |
  /commands.py
  __pycache__/
  node_modules/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - ct.md
      - mri.md
      - deployment.md
  - Tasks:
      - install.md
      - check.md
      - cohorts.md
      - evaluation.md
      - study.md
      - training.md
      - node.md
      - serving.md
      - python.md
  - Reference:
      - commands.md
      - files.md
      - recipes.md
      - rules.md
      - development.md
  - Results:
      - ct-model.md
      - mri-method.md
      - speed.md
