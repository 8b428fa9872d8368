"""Our native tier."""

from fumehood.backends.fumehood import Fumehood


class FumehoodNative(Fumehood):
    name = "fumehood-native"
    summary = "the host's Python in bubblewrap, with seccomp, Landlock and limits"
    tier = "native"
