"""The soak: very many mixed runs in one process, with checks on all that should not happen."""
