"""`fumehood mcp`"""

from fumehood.cli._parser import Parser
from fumehood.cli._server_flags import add_server_flags, require_extra, serve_http, settings_from


def main(argv: list[str]) -> int:
    parser = Parser(
        "mcp",
        "Give an MCP client the sandbox: it can run code, keep sessions, and put and get files, "
        "all under the policy. It speaks on standard input and output, unless --http is given.",
        examples=[
            "fumehood mcp --mount /srv/data:/data --timeout 10",
            "fumehood mcp --http --port 8765 --policy policy.toml",
        ],
    )
    parser.add_argument(
        "--http",
        action="store_true",
        help="be the daemon of `fumehood serve`, with streamable HTTP at /mcp",
    )
    add_server_flags(parser)
    flags = vars(parser.parse_args(argv))
    addressed = any(flags[name] is not None for name in ("host", "port", "socket", "server_name"))
    if addressed and not flags["http"]:
        parser.error("an address needs --http")
    if flags["tokens"] is not None and not flags["http"]:
        parser.error("--tokens needs --http")
    require_extra("mcp")
    if flags["http"]:
        return serve_http(flags, mcp=True)
    from fumehood.server.mcp.transports import serve_stdio

    serve_stdio(*settings_from(flags))
    return 0
