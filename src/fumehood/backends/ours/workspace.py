"""The native tier as a coding agent has it: every sandbox works in a project of its own."""

import os
import secrets
import tempfile
from dataclasses import replace
from pathlib import Path

from fumehood._base.tree import remove_tree
from fumehood.backends.interface import Mount, Sandbox, Spec
from fumehood.backends.ours.library import FumehoodNative


class FumehoodWorkspace(FumehoodNative):
    name = "fumehood-workspace"
    summary = "the native tier, with a git project as its workspace"
    named_only = "is fumehood-native with an option"

    def __init__(self) -> None:
        temporary = os.path.realpath(tempfile.gettempdir())
        self._projects = f"{temporary}/fumehood-scratch-{secrets.token_hex(4)}"
        self.meant = (*FumehoodNative.meant, self._projects)

    def create(self, spec: Spec) -> Sandbox:
        if not any(mount.project for mount in spec.mounts):
            project = Mount(self._new_project(), writable=True, project=True)
            spec = replace(spec, mounts=(*spec.mounts, project))
        return super().create(spec)

    def close(self) -> None:
        remove_tree(self._projects)

    def _new_project(self) -> str:
        os.makedirs(self._projects, mode=0o700, exist_ok=True)
        project = Path(tempfile.mkdtemp(dir=self._projects))
        for name in ("hooks", "objects", "refs"):
            (project / ".git" / name).mkdir(parents=True)
        (project / ".git/HEAD").write_text("ref: refs/heads/main\n")
        (project / ".git/config").write_text("[core]\n")
        return str(project)
