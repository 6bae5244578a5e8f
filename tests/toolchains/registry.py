"""One server for five kinds of package, from what `fetch` has downloaded.

It answers on loopback over plain HTTP, and under a host name over TLS. A sandbox reaches the
second only through its proxy.
"""

import base64
import datetime
import hashlib
import io
import json
import re
import tarfile
import zipfile
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.ordinary import PACKAGES_HOST
from tests.support.servers import Loopback, QuietHandler

#: Where `tests.support.ordinary --toolchains` puts them.
TOOLS = Path(__file__).parents[2] / "toolchains"
DEBIAN = TOOLS / "debian/usr/share"
GO_MODULE, GO_VERSION = "github.com/google/go-cmp", "v0.5.9"
_PACKAGE = re.compile(r".*\.(whl|tgz|crate|zip|jar)")


def crate_folder():
    return next(DEBIAN.glob("cargo/registry/itoa-*"))


@cache
def _tarball(folder, top):
    def own(member):
        return None if "node_modules" in member.name.split("/") else member

    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.add(folder, top, filter=own)
    return packed.getvalue()


@cache
def _node_packages():
    top = TOOLS / "node_packages"
    places = json.loads((top / "package-lock.json").read_text())["packages"]
    found = {}
    for folder in (top / place for place in places if place):
        manifest = json.loads((folder / "package.json").read_text())
        found.setdefault(manifest["name"], {})[manifest["version"]] = folder, manifest
    return found


def _pypi(path, url):
    if path.endswith(".whl"):
        return (TOOLS / "wheels" / path.rpartition("/")[2]).read_bytes()
    links = [
        f'<a href="{url}/{file.name}#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}">'
        f"{file.name}</a>"
        for file in (TOOLS / "wheels").iterdir()
        if re.sub(r"[_.]", "-", file.name.partition("-")[0].lower()) == path.strip("/")
    ]
    return f"<!DOCTYPE html><html><body>{links[0]}{''.join(links[1:])}</body></html>"


def _npm(path, url):
    name, wanted, file = re.fullmatch(r"((?:@[^/]+/)?[^/]+)(?:/([^/]+)|/-/(.*))?", path).groups()
    versions = {}
    for version, (folder, manifest) in _node_packages()[name].items():
        own, packed = f"{name.rpartition('/')[2]}-{version}.tgz", _tarball(folder, "package")
        if file == own:
            return packed
        digest = base64.b64encode(hashlib.sha512(packed).digest()).decode()
        dist = {"tarball": f"{url}/{name}/-/{own}", "integrity": f"sha512-{digest}"}
        versions[version] = manifest | {"dist": dist | {"shasum": hashlib.sha1(packed).hexdigest()}}
    times = dict.fromkeys(["modified", *versions], "2020-01-01T00:00:00.000Z")
    listing = {"name": name, "dist-tags": {"latest": version}, "versions": versions, "time": times}
    return versions[wanted] if wanted else listing


def _cargo(path, url):
    folder = crate_folder()
    packed, version = _tarball(folder, folder.name), folder.name.partition("-")[2]
    entry = {"name": "itoa", "vers": version, "deps": [], "features": {}, "yanked": False}
    return {
        "config.json": {"dl": url + "/{crate}.crate"},
        "it/oa/itoa": entry | {"cksum": hashlib.sha256(packed).hexdigest()},
        "itoa.crate": packed,
    }[path]


def _go(path, _):
    folder = DEBIAN / "gocode/src" / GO_MODULE
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for file in filter(Path.is_file, folder.rglob("*")):
            archive.write(file, f"{GO_MODULE}@{GO_VERSION}/{file.relative_to(folder)}")
    return {
        "list": GO_VERSION,
        f"{GO_VERSION}.info": {"Version": GO_VERSION},
        f"{GO_VERSION}.mod": (folder / "go.mod").read_bytes(),
        f"{GO_VERSION}.zip": packed.getvalue(),
    }[path.removeprefix(f"{GO_MODULE}/@v/")]


def _maven(path, _):
    content = (DEBIAN / "maven-repo" / path.removesuffix(".sha1")).read_bytes()
    return hashlib.sha1(content).hexdigest() if path.endswith(".sha1") else content


def _gradle(path, _):
    return (TOOLS / "jvm" / path).read_bytes()


_KINDS = {kind.__name__[1:]: kind for kind in (_pypi, _npm, _cargo, _go, _maven, _gradle)}


class _Handler(QuietHandler):
    def do_GET(self):
        kind, _, path = unquote(urlsplit(self.path).path).lstrip("/").partition("/")
        try:
            status, body = 200, _KINDS[kind](path, f"{self.server.url}/{kind}")
        except (LookupError, OSError, AttributeError):
            status, body = 404, ""
        self.send_response(status)
        if isinstance(body, dict):
            form, body = "application/json", json.dumps(body).encode()
        elif isinstance(body, str):
            form, body = "text/html", body.encode()
        else:
            form = "application/octet-stream"
            self.send_header("Cache-Control", "max-age=31536000, immutable")  # As registries do.
        self.send_header("Content-Type", form)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            if status == 200 and _PACKAGE.fullmatch(path):
                self.server.downloads.append(path)
            self.wfile.write(body)

    do_HEAD = do_GET


class Registry(Loopback):
    """`downloads` are the packages that it has served. `authority` vouches for a `named` one."""

    def __init__(self, folder, named):
        super().__init__(_Handler)
        self.downloads, self.named = [], named
        self.host = f"{PACKAGES_HOST if named else '127.0.0.1'}:{self.server_port}"
        self.url = f"{'https' if named else 'http'}://{self.host}"
        self.authority, own = _certificates(folder)
        if named:
            self.start(own)
        else:
            self.start()


def _certificates(folder):
    """An authority's and a server's. uv and pnpm refuse one that vouches for itself."""
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("authority", "server")}
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    signer = keys["authority"]
    for name, key in keys.items():
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in ("authority", name))
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        builder = builder.add_extension(x509.BasicConstraints(key is signer, None), True)
        builder = builder.add_extension(
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False
        )
        if key is signer:
            only_certificates = [*[False] * 5, True, *[False] * 3]
            builder = builder.add_extension(x509.KeyUsage(*only_certificates), True)
        else:
            names = x509.SubjectAlternativeName([x509.DNSName(PACKAGES_HOST)])
            signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
            builder = builder.add_extension(names, False).add_extension(signed_by, False)
        text = builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        if key is not signer:
            form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
            text += key.private_bytes(*form, serialization.NoEncryption())
        (folder / f"{name}.pem").write_bytes(text)
    return folder / "authority.pem", folder / "server.pem"
