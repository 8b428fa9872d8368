"""Files that a program of the host's finds by their names, and then acts on.

Names are compared without case, since the folder may be on, or get to, a file system that has none.
"""

_SHELL = "a shell's tools load it on entering the folder"
_EDITOR = "an editor runs what it names"
_AGENT = "a coding agent takes its hooks, servers or permissions from it"
_HOOKS = "git's hooks run what it names"

# They act without being asked to. At any depth, but not in installed packages.
PROTECTED = {
    **dict.fromkeys((".envrc", ".direnv", ".mise.toml", "mise.toml", ".mise.local.toml"), _SHELL),
    **dict.fromkeys((".vscode", ".idea", ".zed", ".helix", ".devcontainer"), _EDITOR),
    **dict.fromkeys((".devcontainer.json", ".exrc", ".nvim.lua", ".nvimrc"), _EDITOR),
    ".dir-locals.el": _EDITOR,
    **dict.fromkeys((".claude", ".mcp.json", ".cursor", ".codex", ".gemini", ".windsurf"), _AGENT),
    **dict.fromkeys((".continue", ".roo", ".kiro", ".opencode", "opencode.json"), _AGENT),
    ".aider.conf.yml": _AGENT,
    **dict.fromkeys((".husky", ".githooks", ".pre-commit-config.yaml"), _HOOKS),
    **dict.fromkeys(("lefthook.yml", ".lefthook.yml", "lefthook-local.yml"), _HOOKS),
    "fumehood.toml": "it is a policy of fumehood's",
}
# In a live workspace's top folder, a placeholder keeps the guest from making these at all.
RESERVED = (".envrc", ".vscode", ".idea", ".claude", ".mcp.json", ".cursor", ".codex", ".gemini")
# Packages ship their authors' editor settings, and package managers must be able to remove them.
INSTALLED = ("node_modules", "site-packages")

_BUILD = "building, installing or testing the project runs it"
_TOOLS = "it can point a package manager or git at other code"
_PROMPT = "coding agents follow it"

# They act only when someone runs the project. A review marks them.
_MARKED = {
    **dict.fromkeys(("makefile", "gnumakefile", "justfile", "cmakelists.txt", "build.rs"), _BUILD),
    **dict.fromkeys(("package.json", "setup.py", "pyproject.toml", "conftest.py"), _BUILD),
    **dict.fromkeys(("tox.ini", "noxfile.py", "dockerfile", "build.gradle", "pom.xml"), _BUILD),
    **dict.fromkeys(("setup.cfg", "pytest.ini", "build.gradle.kts"), _BUILD),
    **dict.fromkeys(("requirements.txt", "uv.lock", "poetry.lock", "cargo.toml"), _TOOLS),
    **dict.fromkeys(("package-lock.json", "yarn.lock", "pnpm-lock.yaml", "go.mod"), _TOOLS),
    **dict.fromkeys((".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", ".cargo"), _TOOLS),
    **dict.fromkeys((".gitmodules", ".gitattributes", ".lfsconfig", "uv.toml", ".env"), _TOOLS),
    **dict.fromkeys((".github", ".gitlab-ci.yml", ".circleci", "jenkinsfile"), "CI may run it"),
    **dict.fromkeys(("agents.md", "claude.md", "gemini.md", ".cursorrules"), _PROMPT),
    "__pycache__": "Python may run it in place of the source, and no diff shows it",
    ".venv": "it is the virtual environment's, which the project runs",
    "git-rebase-todo": "`git rebase --continue` runs its commands",
}


def why_protected(name: str) -> str | None:
    name = name.casefold()
    return _EDITOR if name.endswith(".code-workspace") else PROTECTED.get(name)


def why_marked(path: str) -> str | None:
    """`path` is relative to the workspace."""
    parts = path.casefold().split("/")
    if any(part in INSTALLED for part in parts):
        return "it is an installed package's, which the project runs"
    if parts[-1].endswith(".pyc"):  # Beside the sources, it is a module of its own.
        return _MARKED["__pycache__"]
    return next((_MARKED[part] for part in parts if part in _MARKED), None)
