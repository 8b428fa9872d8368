"""Where our own things are inside a native sandbox."""

OWN = "/run/fumehood"
LIBRARY = f"{OWN}/python"  # `call_tool`, and the interpreter of a session.
PACKAGE_ROOT = f"{OWN}/executor"
PROXY_PORT = 3128
