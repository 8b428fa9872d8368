"""The daemon: the sandbox over HTTP and MCP, and the demo page."""
