"""Lines of a runner's configuration that start privileged containers."""

import re
from collections.abc import Iterator

from fumehood.pins.paths import PROGRAM_SUFFIXES, purpose, suffix
from fumehood.pins.sighting import File
from fumehood.pins.syntax import commands, is_script
from fumehood.results.pins import Finding

_SETTING = re.compile(r"""(?<![\w-])(?:With)?[Pp]rivileged["']?\s*(?::=?|=(?!=)|\()\s*([^,;}]*)""")
# true, "true", ptr.To(true), Some(true), &trueValue
_TRUE = re.compile(r"""(?:[\w.]+\()?["'&]?(?:true\w*|yes)\b""", re.IGNORECASE)
_CONDITION = re.compile(r"^(?:!|not )\w|^[\w.()]+ [!=]= ")
_FLAG = re.compile(r"(?<![\w-])--privileged(?![\w-]|=[\"']?(false|0))")
_RUN = re.compile(r"(docker|podman|nerdctl|ctr|engine|runtime)\b.*\b(run|create)\b", re.IGNORECASE)
_QUOTED_FLAG = re.compile(r"""["']--privileged(=true)?["']""")


def reads(path: str) -> bool:
    return purpose(path) in ("code", "example") and is_script(path)


def find(file: File) -> Iterator[Finding]:
    if "privileged" not in file.lowered:
        return
    program = suffix(file.path) in PROGRAM_SUFFIXES
    for command in commands(file):
        runs = any(_RUN.search(line) for _, line in command)
        for number, line in command:
            if "rivileged" not in line:
                continue
            setting = _SETTING.search(line)
            flag = _QUOTED_FLAG.search(line) or (runs and not program and _FLAG.search(line))
            if flag or (setting and _TRUE.match(setting[1])):
                message = "Starts a privileged container."
            elif setting and program and _CONDITION.search(setting[1]):
                message = f"Starts a privileged container when `{setting[1].strip()}`."
            else:
                continue
            yield Finding(id="privileged", file=file.path, line=number, message=message)
