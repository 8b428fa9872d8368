"""`fumehood token`"""

from fumehood.cli._parser import Parser
from fumehood.cli._streams import tell
from fumehood.sandbox.errors import require_linux


def main(argv: list[str]) -> int:
    parser = Parser(
        "token",
        "Keep the file of users that `fumehood serve --tokens` reads. A new token is printed "
        "once, and only its hash is stored. A running daemon follows the file, and ends the "
        "sessions of a token that is revoked or replaced.",
        examples=[
            "fumehood token add alice --tokens tokens.toml --share 2",
            "fumehood token revoke alice --tokens tokens.toml",
            "fumehood token list --tokens tokens.toml",
        ],
    )
    parser.add_argument("action", choices=["add", "revoke", "list"], help="what to do")
    parser.add_argument("name", metavar="NAME", nargs="?", help="the user, for add and revoke")
    parser.add_argument("--tokens", metavar="FILE", required=True, help="the tokens file")
    parser.add_argument("--share", metavar="WEIGHT", help="a new user's weight (default 1)")
    parser.add_argument("--replace", action="store_true", help="revoke the token that they have")
    flags = parser.parse_intermixed_args(argv)
    if (flags.name is None) != (flags.action == "list"):
        parser.error(f"{flags.action} takes {'a' if flags.name is None else 'no'} user's name")
    if flags.action != "add" and (flags.share is not None or flags.replace):
        parser.error("--share and --replace are for add")
    require_linux()
    from fumehood.server import tokens_file

    if flags.action == "add":
        share = None if flags.share is None else tokens_file.read_share(flags.share)
        print(tokens_file.add(flags.tokens, flags.name, share, replace=flags.replace))
        tell(f"fumehood: give {flags.name} this token. It is not stored.")
    elif flags.action == "revoke":
        tokens_file.revoke(flags.tokens, flags.name)
    else:
        entries = tokens_file.load(flags.tokens)
        total = sum(each.share for each in entries if not each.revoked)
        width = max((len(each.name) for each in entries), default=0)
        for each in entries:
            part = "revoked" if each.revoked else f"share {each.share:g} ({each.share / total:.0%})"
            print(f"{each.name:{width}}  {part}")
    return 0
