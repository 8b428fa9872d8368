"""A certificate authority that one session's guest trusts, and nobody else.

Its key is made in the supervisor's memory and is never serialised. The guest gets its certificate.
"""

import datetime
import os
import ssl
import tempfile
import threading
import warnings

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID

from fumehood.sandbox.broker import tls
from fumehood.sandbox.policy.hosts import address

_PEM = serialization.Encoding.PEM
_CLOCK_SKEW, _LIFETIME = datetime.timedelta(days=1), datetime.timedelta(days=365)
_LOCALHOST: x509.GeneralName = x509.DNSName("localhost")
_MOST_CONTEXTS = 64  # Under a wildcard, a guest can ask for any number of names.


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _named(f"fumehood session {os.urandom(4).hex()}")
        signs_certificates = x509.KeyUsage(
            digital_signature=True,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=True,
            encipher_only=False,
            decipher_only=False,
        )
        certificate = (
            self._unsigned(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_certificates, critical=True)
            .sign(self._key, hashes.SHA256())
        )
        self.certificate = certificate.public_bytes(_PEM)
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._lock = threading.Lock()

    def context_for(self, host: str) -> ssl.SSLContext:
        """To answer the guest as `host`. Safe from several threads."""
        with self._lock:
            if host not in self._contexts:
                if len(self._contexts) >= _MOST_CONTEXTS:
                    del self._contexts[next(iter(self._contexts))]
                self._contexts[host] = self._new_context(host)
            return self._contexts[host]

    def _new_context(self, host: str) -> ssl.SSLContext:
        key, literal = ec.generate_private_key(ec.SECP256R1()), address(host)
        # Through a proxy, npm forgets an address, and checks the certificate against "localhost".
        # That opens nothing: the broker, not the guest, verifies the real server.
        names = [x509.IPAddress(literal), _LOCALHOST] if literal else [x509.DNSName(host)]
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate = (
            self._unsigned(_named("fumehood broker"), key)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(usage, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        # `ssl` loads a key only from a file. This one has no name, and its password stays here.
        password = os.urandom(32).hex().encode()
        locked = serialization.BestAvailableEncryption(password)
        context = tls.server_context()
        with tempfile.TemporaryFile() as file:
            file.write(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, locked))
            file.write(certificate.public_bytes(_PEM))
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=password)
        return context

    def _unsigned(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey
    ) -> x509.CertificateBuilder:
        """With both key identifiers, which strict clients such as Python 3.13 demand."""
        now, public = datetime.datetime.now(datetime.UTC), key.public_key()
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(public)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(issuer, critical=False)
        )


def java_trust_store(certificates: list[bytes]) -> bytes:
    """The same certificates in the one format that Java reads. It has no password."""
    entries = []
    with warnings.catch_warnings(action="ignore"):  # Some old public roots bend the standard.
        for index, pem in enumerate(certificates):
            try:
                certificate = x509.load_pem_x509_certificate(pem)
            except (ValueError, x509.InvalidVersion):
                continue
            entries.append(pkcs12.PKCS12Certificate(certificate, b"root-%d" % index))
    return pkcs12.serialize_java_truststore(entries, serialization.NoEncryption())


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
