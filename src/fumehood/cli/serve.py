"""`fumehood serve`"""

from fumehood.cli._parser import Parser
from fumehood.cli._server_flags import add_server_flags, require_extra, serve_http


def main(argv: list[str]) -> int:
    parser = Parser(
        "serve",
        "Keep workers warm and serve the sandbox over HTTP, with a live demo at / and the API's "
        "reference at /docs. The policy is a ceiling, which requests can only narrow.\n\n"
        "Clients need the bearer token in FUMEHOOD_TOKEN. Without that variable, one is made "
        "and kept in a private file, where fumehood's own client finds it.",
        examples=[
            "fumehood serve --open",
            "fumehood serve --policy policy.toml",
            "fumehood run --daemon http://127.0.0.1:8765 -c 'print(6 * 7)'",
        ],
    )
    parser.add_argument("--open", action="store_true", help="open the demo in a browser, signed in")
    add_server_flags(parser)
    flags = vars(parser.parse_args(argv))
    if flags["open"] and flags["socket"]:
        parser.error("a browser cannot reach a Unix socket. Leave out --socket or --open.")
    require_extra("server")
    return serve_http(flags, mcp=False)
