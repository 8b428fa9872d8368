"""Our own sandbox with its JavaScript guest."""

from fumehood.backends.fumehood import Fumehood


class FumehoodJs(Fumehood):
    name = "fumehood-js"
    summary = "StarlingMonkey in WebAssembly, behind the kernel's wall"
    language = "javascript"
