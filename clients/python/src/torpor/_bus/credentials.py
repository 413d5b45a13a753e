"""Reads credentials and TLS files. The variables are those of the `nats` command line."""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict

import nkeys

from torpor._bus.address import Address
from torpor._errors import TorporError, invalid
from torpor._values.names import is_name
from torpor._values.parsing import MIB, decode_text

LocalPath = str | os.PathLike[str]


class Credentials(TypedDict, total=False):
    """The default of each is a variable, such as `NATS_CREDS`. docs/deploy.md describes them."""

    creds_file: LocalPath | None
    nkey_file: LocalPath | None
    user: str | None
    password: str | None
    ca_file: LocalPath | None
    cert_file: LocalPath | None
    key_file: LocalPath | None
    inbox_prefix: str | None


VARIABLES = {key: f"NATS_{key.removesuffix('_file').upper()}" for key in Credentials.__annotations__}
CONTENTS = {
    "creds_file": 'a .creds file with a JWT and a seed, as "nsc generate creds" writes',
    "nkey_file": 'a file with a user\'s seed, which begins with "SU"',
    "ca_file": "a certificate in PEM",
    "cert_file": "a certificate in PEM",
    "key_file": "a private key in PEM, without a passphrase",
}
IDENTITY = {"creds_file", "nkey_file", "user", "password"}


@dataclass(frozen=True)
class Nkey:
    seed: bytes = field(repr=False)
    jwt: bytes | None = field(repr=False)

    def public_key(self) -> str:
        return str(nkeys.from_seed(bytearray(self.seed)).public_key.decode())

    def sign(self, nonce: str) -> bytes:
        return bytes(nkeys.from_seed(bytearray(self.seed)).sign(nonce.encode()))


class Access:
    """How to get into one bus. An identity comes whole from the options, else the address, else the environment."""

    def __init__(self, address: Address, given: Mapping[str, object], environment: Mapping[str, str]) -> None:
        if unknown := given.keys() - VARIABLES.keys():
            raise invalid("connection options", f'unknown field "{min(unknown)}" (remove it or check its spelling)')
        options = {key: str(value) for key, value in given.items() if value is not None}
        if empty := [key for key, value in options.items() if not value]:
            raise invalid("connection options", f'"{empty[0]}" is empty')
        ambient = {key: environment[name] for key, name in VARIABLES.items() if environment.get(name)}
        in_address = {key: value for key, value in [("user", address.user), ("password", address.password)] if value}
        identity = next((each for each in (options, in_address) if each.keys() & IDENTITY), ambient)
        self._chosen = {key: value for key, value in (ambient | options).items() if key not in IDENTITY}
        self._chosen |= {key: value for key, value in identity.items() if key in IDENTITY}
        self._needs_tls = address.needs_tls
        if len(self._chosen.keys() & {"creds_file", "nkey_file", "user"}) > 1:
            raise refusal("The bus takes one identity. Set only one of NATS_CREDS, NATS_NKEY and NATS_USER.")
        self.password = self._chosen.get("password")
        if self.password and "user" not in self._chosen:
            raise refusal("The password has no user. Set NATS_USER too.")
        self.user = self._chosen.get("user") if self.password else None
        self.token = None if self.password else self._chosen.get("user")
        self.inbox_prefix = self._chosen.get("inbox_prefix", f"_INBOX.{self.user}" if is_name(self.user) else "_INBOX")
        if not re.fullmatch(r"[^\s.*>]+(\.[^\s.*>]+)*", self.inbox_prefix):
            raise invalid("NATS_INBOX_PREFIX", 'use a subject without wildcards, such as "_INBOX.host"')

    def read_nkey(self) -> Nkey | None:
        key = next((key for key in ("creds_file", "nkey_file") if key in self._chosen), None)
        if key is None:
            return None
        text = self._read(key)
        seed = re.search(r"^\s*(SU[A-Z2-7]{56})\s*$", text, re.MULTILINE)
        jwt = re.search(r"BEGIN NATS USER JWT-+\s+([\w.=-]+)\s", text) if key == "creds_file" else None
        if not seed or (key == "creds_file" and not jwt):
            raise self._unusable(key)
        return Nkey(seed[1].encode(), jwt[1].encode() if jwt else None)

    def read_tls(self) -> ssl.SSLContext | None:
        files = self._chosen.keys() & {"ca_file", "cert_file", "key_file"}
        if not self._needs_tls and not files:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if "ca_file" in files:
            self._trust(context, "ca_file")
        else:
            context.load_default_certs()
        if len(files - {"ca_file"}) == 1:
            raise refusal("A client certificate and its key go together. Set both NATS_CERT and NATS_KEY.")
        if "cert_file" in files:
            self._load_pair(context, self._chosen["cert_file"], self._chosen["key_file"])
        return context

    def _trust(self, context: ssl.SSLContext, key: str) -> None:
        try:
            # Comments around a certificate may be in any language, and `cadata` must be ASCII.
            context.load_verify_locations(cadata=self._read(key).encode("ascii", "ignore").decode())
        except (ssl.SSLError, ValueError):
            raise self._unusable(key) from None

    def _load_pair(self, context: ssl.SSLContext, cert_file: str, key_file: str) -> None:
        # OpenSSL does not say which of the two files it cannot use, so each is tried alone first.
        self._trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "cert_file")
        self._read("key_file")
        try:
            # Without a password, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(cert_file, key_file, password="")
        except ssl.SSLError as error:
            if error.reason not in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                raise self._unusable("key_file") from None
            raise refusal(f"{key_file} is not the key of {cert_file}. Correct NATS_KEY or NATS_CERT.") from None

    def _read(self, key: str) -> str:
        path, title = self._chosen[key], f"{VARIABLES[key]} ({key})"
        # A secret that was given in place of its path must not reach a log.
        if re.search(r"\n|^SU[A-Z2-7]{56}$", path):
            raise refusal(f"{title} holds a file's content. Give it the file's path.")
        try:
            with open(path, "rb") as file:
                return decode_text(file.read(16 * MIB), f"{path} ({VARIABLES[key]})")
        except OSError as error:
            remedy = f"Correct {title}, or let this user read the file."
            raise refusal(f"Cannot read {path} ({error.strerror}). {remedy}") from None

    def _unusable(self, key: str) -> TorporError:
        return refusal(f"Cannot use {self._chosen[key]}. {VARIABLES[key]} ({key}) must name {CONTENTS[key]}.")


def refusal(message: str) -> TorporError:
    return TorporError("invalid_request", message)
