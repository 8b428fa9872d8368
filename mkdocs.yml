# `make docs` builds this into build/site. The site loads nothing from another host.
site_name: fumehood
site_description: Measures what a code sandbox really contains, and is a sandbox that passes.
site_dir: build/site
use_directory_urls: false # So that the pages open from the disk too.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docsite/hooks.py]
watch: [README.md, CONTRIBUTING.md, SECURITY.md]

theme:
  name: material
  font: false # Otherwise it asks Google for fonts.
  icon:
    logo: material/flask-outline
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }
extra_css: [manual.css]

markdown_extensions:
  - pymdownx.escapeall # As on GitHub, a backslash escapes any punctuation.
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Start:
      - Overview: index.md
      - tutorial-agent.md
      - tutorial-vet.md
      - comparison.md
      - troubleshooting.md
  - Run code:
      - python-api.md
      - policy.md
      - tools.md
      - guests.md
      - javascript.md
      - snapshots.md
      - batch.md
      - events.md
  - Run real programs:
      - native.md
      - workspaces.md
      - jobs.md
      - https.md
  - Serve it:
      - mcp.md
      - frameworks.md
      - daemon.md
      - client.md
      - http-api.md
      - users.md
      - deployment.md
      - demo.md
  - Measure a sandbox:
      - methodology.md
      - backends.md
      - hosted.md
      - audit.md
      - engines.md
      - pins.md
      - reports.md
      - The gate: gate.md
  - Evidence:
      - security-model.md
      - results.md
      - scorecard.md
      - performance.md
      - weakenings.md
      - assurance.md
  - Reference:
      - commands.md
      - environment.md
      - glossary.md
  - The project:
      - architecture.md
      - contributing.md
      - Reporting a vulnerability: reporting.md
