"""The files and variables by which a guest's programs trust the session's authority."""

import functools
import os
import re
import ssl

from fumehood.sandbox.broker.authority import java_trust_store
from fumehood.sandbox.errors import SandboxError
from fumehood.sandbox.protocol import MADE_UP_FROM_TMP

_FOLDER = "/etc/fumehood"  # Read-only to the guest, and outside its quota.
_FROM_TMP = MADE_UP_FROM_TMP + _FOLDER
_BUNDLE = f"{_FOLDER}/ca-bundle.pem"
# Each of these replaces a program's roots, so the bundle has the host's too, for plain tunnels.
_BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT"),
    "npm_config_cafile",  # The host's npmrc may name a file, and then npm trusts that alone.
)
VARIABLES = dict.fromkeys(_BUNDLE_VARIABLES, _BUNDLE) | {"SYSTEM_WGETRC": f"{_FOLDER}/wgetrc"}
JAVA_OPTION = f"-Djavax.net.ssl.trustStore={_FOLDER}/ca-bundle.p12"

_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")


def install(authority: bytes, tmp: int) -> None:
    """Before any guest code has run. `tmp` is open on the sandbox's /tmp."""
    certificates = [authority.strip(), *_hosts_roots(ssl.get_default_verify_paths().cafile)]
    files = {
        "ca-bundle.pem": b"\n".join([*certificates, b""]),
        "ca-bundle.p12": java_trust_store(certificates),
        "wgetrc": f"ca_certificate = {_BUNDLE}\n".encode(),
    }
    opener = functools.partial(os.open, mode=0o444, dir_fd=tmp)
    try:
        os.mkdir(_FROM_TMP, dir_fd=tmp)
        for name, data in files.items():
            with open(f"{_FROM_TMP}/{name}", "xb", opener=opener) as file:
                file.write(data)
    except OSError as error:
        raise SandboxError(f"cannot give the sandbox its certificates: {error.strerror}") from None


def _hosts_roots(configured: str | None) -> list[bytes]:
    """The certificates alone, since a file that SSL_CERT_FILE names may hold a key as well."""
    system = next(filter(os.path.isfile, _SYSTEM_BUNDLES), None)
    found: list[bytes] = []
    for path in dict.fromkeys(filter(None, (configured, system))):
        try:
            with open(path, "rb") as file:
                found += _CERTIFICATE.findall(file.read())
        except OSError:
            continue  # The broker cannot read it either, and says so when it verifies a server.
    return list(dict.fromkeys(found))
