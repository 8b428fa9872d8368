"""A shell session in a workspace: each script goes on in the last one's folder, with its variables.

Each script still has a bash of its own, so one that is stopped takes nothing with it. That bash
reads a file of the guest's as it starts, and writes it as it ends.
"""

from fumehood.sandbox.work import Command

_STATE = "/var/tmp/.shell-state"
# What bash sets by itself.
_NOT_KEPT = (
    "BASH*|COMP_*|DIRSTACK|EPOCH*|EUID|FUNCNAME|GROUPS|HISTCMD|LINENO|OPTIND|PIPESTATUS|PPID|PWD"
    "|RANDOM|SECONDS|SHELLOPTS|SHLVL|SRANDOM|UID|_|__fumehood*"
)
# All on one line, so that errors give the script's own line numbers. The trap is for `exit` and
# `set -e`, and the last call for a script that has set a trap of its own. A function that was
# defined under `extglob` can be read and run only under it.
_SCRIPT = f"""
__fumehood_names=($(compgen -e));
__fumehood_save() {{
    set +eux; local IFS=$'\\n';
    for __fumehood_name in "${{__fumehood_names[@]}}" $(compgen -v); do
        case $__fumehood_name in {_NOT_KEPT}) continue;; esac;
        declare -p "$__fumehood_name" || builtin echo "unset $__fumehood_name";
    done;
    builtin printf '__fumehood_folder=%q\\n' "$PWD"; umask -p;
    builtin echo 'shopt -s extglob';
    for __fumehood_name in $(compgen -A function -X '__fumehood*'); do
        declare -f "$__fumehood_name";
    done;
    declare -Fx; shopt -p extglob;
}};
. {_STATE} 2>/dev/null;
__fumehood_before=${{OLDPWD-}}; builtin cd -- "${{__fumehood_folder:-.}}";
OLDPWD=$__fumehood_before;
__fumehood_code=$1; shift; [ $# = 0 ] || export "$@"; set --;
trap '{{ __fumehood_save >| {_STATE}; }} 2>/dev/null' EXIT;
eval "$__fumehood_code";
{{ __fumehood_status=$?; __fumehood_save >| {_STATE}; }} 2>/dev/null;
exit $__fumehood_status
"""


def continuing(script: Command) -> Command:
    """`script` is `SHELL -c -- CODE`, with its inputs as its environment."""
    shell, *_, code = script.argv
    if not shell.endswith("bash"):
        return script
    inputs = [f"{name}={value}" for name, value in script.env.items()]
    return Command([shell, "-c", " ".join(_SCRIPT.split()), shell, code, *inputs])
