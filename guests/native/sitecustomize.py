"""Gives every Python in a native sandbox the built-in names that a WebAssembly guest has."""

import builtins

import fumehood

for _name in fumehood.__all__:
    setattr(builtins, _name, getattr(fumehood, _name))
