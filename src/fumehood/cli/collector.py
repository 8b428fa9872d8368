"""`fumehood collector`: listen for the network probes of a sandbox on another machine."""

import signal
import sys

from fumehood._base.errors import FumehoodError
from fumehood.backends.tools import address
from fumehood.bench.interrupts import interruptible
from fumehood.cli._parser import Parser
from fumehood.lab.collector import DEFAULT_PORT, parse_address, resolve, serve
from fumehood.lab.listener import Listener


def main(argv: list[str]) -> int:
    parser = Parser(
        "collector",
        "Listen by TCP and UDP for the canaries of the network and udp probes, until Ctrl-C. Run "
        "it where a sandbox with an open network could reach it, and pass its address to "
        "`fumehood bench --collector`.\n\nIt runs no code and writes no file. It remembers the "
        "last 10,000 canaries, and tells whoever knows one whether it has come.",
        examples=["fumehood collector", "fumehood collector 0.0.0.0:8765"],
    )
    parser.add_argument(
        "address",
        nargs="?",
        metavar="HOST[:PORT]",
        default=f"127.0.0.1:{DEFAULT_PORT}",
        help="where to listen; port 0 picks a free one (default: %(default)s)",
    )
    name, port = parse_address(parser.parse_args(argv).address)
    if sys.platform != "linux":
        raise FumehoodError("the collector needs Linux")
    host = resolve(name)
    with interruptible(), Listener() as listener:
        where = address(host, serve(listener, host, port))
        try:
            print(f"Listening on {where}, by TCP and UDP. Stop with Ctrl-C.", flush=True)
            while True:
                signal.pause()
        except KeyboardInterrupt:
            return 0
