"""What MkDocs needs beyond `docs/` to build the manual. `mkdocs.yml` names `hooks.py`."""
