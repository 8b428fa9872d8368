"""The host's files in /etc without which some installed program does not start.

Debian and others keep parts of a package there, and link to them from /usr. Such folders also hold
passwords, so nothing is shown as a whole: the guest gets a copy of each file that is listed here,
if every user of the host may read it.
"""

import os
import stat

# Not net.properties, which names the host's proxy, or management/, which has passwords.
_JAVA = (
    *("jvm*.cfg", "logging.properties", "jaxp.properties", "swing.properties"),
    *("security/java.*", "security/*.policy", "security/nss.cfg", "security/blocked.certs"),
    *("security/public_suffix_list.dat", "security/policy/*/*.policy"),
)
# A name may have one `*`.
_PATTERNS = (
    *(f"{folder}/{name}" for folder in ("java*-openjdk", "java/java-*/*/conf") for name in _JAVA),
    *("maven/m2.conf", "maven/logging/simplelogger.properties", "m2.conf"),
    *("ld.so.conf", "ld.so.conf.d/*.conf", "ld-musl-*.path", "dotnet/install_location*"),
    *("R/Renviron", "R/Makeconf", "R/ldpaths", "php/*/cli/conf.d/*.ini", "ImageMagick-*/*.xml"),
    *("crypto-policies/back-ends/*.config", "groff/*.local", "manpath.config", "X11/rgb.txt"),
    *("debian_version", "locale.alias", "inputrc", "magic", "papersize"),
)
_LARGEST = 1 << 19


def find(top: str = "/etc") -> list[str]:
    listings: dict[str, list[str]] = {}
    found: list[str] = []
    for pattern in _PATTERNS:
        paths = [top]
        for part in pattern.split("/"):
            paths = [f"{p}/{name}" for p in paths for name in _matches(p, part, listings)]
        found += filter(_is_public_file, paths)
    return sorted(set(found))


def _matches(folder: str, part: str, listings: dict[str, list[str]]) -> list[str]:
    """`glob` would add several milliseconds of imports to each start."""
    if folder not in listings:
        try:
            listings[folder] = os.listdir(folder) if os.stat(folder).st_mode & stat.S_IXOTH else []
        except OSError:
            listings[folder] = []
    start, star, end = part.partition("*")
    if not star:
        return [part] if part in listings[folder] else []
    return [name for name in listings[folder] if name.startswith(start) and name.endswith(end)]


def _is_public_file(path: str) -> bool:
    try:
        found = os.stat(path)
    except OSError:
        return False
    public = found.st_mode & stat.S_IROTH
    return stat.S_ISREG(found.st_mode) and bool(public) and found.st_size <= _LARGEST
