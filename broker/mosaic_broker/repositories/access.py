"""How git gets into a project's remote: with a token, or as the operator does."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.git import INERT, QUIET, Git, configured
from mosaic_broker.repositories.remotes import Listing, is_local, on_the_web

_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$MOSAIC_USER" "$MOSAIC_TOKEN"; }; f'
_NO_OTHER_HELPER = ("credential.helper", "")
#: The settings of the operator's checkout that say how to reach the remote.
_NETWORK = re.compile(r"http\.(.*\.)?(proxy|sslca\w+|sslverify)$")
_IDENTITY = re.compile(r"(credential|http|url|ssh)\.|core\.sshcommand$")
_TRANSPORT = ("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_PROXY", "GIT_CONFIG_GLOBAL")


@dataclass(frozen=True)
class Access:
    #: Without a password.
    url: str
    env: dict[str, str] = field(repr=False)

    @classmethod
    def operators(cls, checkout: Checkout, url: str) -> "Access":
        env = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(_TRANSPORT) or not name.startswith("GIT_")
        }
        settings = [(key, value) for key, value in checkout.settings if _IDENTITY.match(key)]
        written = urlsplit(checkout.address or "") if url.startswith("http") else None
        if written and written.username:  # Git would put it on its own helper's command line.
            env["MOSAIC_USER"] = unquote(written.username)
            env["MOSAIC_TOKEN"] = unquote(written.password or "")
            forge = on_the_web(url, None)[0]
            settings.append((f"credential.{forge}.username", env["MOSAIC_USER"]))
            if written.password:
                settings.append(_NO_OTHER_HELPER)
            settings.append((f"credential.{forge}.helper", _HELPER))
        return cls(url, _completed(env, settings))

    @classmethod
    def with_token(
        cls, checkout: Checkout, url: str, user: str, token: str, forge_base_url: str | None
    ) -> "Access":
        """With nothing of the operator's that the forge could take for the token's owner."""
        if is_local(url):
            return cls.operators(checkout, url)
        forge, start = on_the_web(url, forge_base_url)
        kept = re.compile(r"PATH|SSL_CERT_\w+|GIT_SSL_CA\w+|(?i:(https?|all|no)_proxy)")
        env = {name: value for name, value in os.environ.items() if kept.fullmatch(name)}
        env |= {"HOME": "/nonexistent", "GIT_ALLOW_PROTOCOL": "http:https"}
        env |= {"MOSAIC_USER": user, "MOSAIC_TOKEN": token}
        settings = [(key, value) for key, value in checkout.settings if _NETWORK.match(key)]
        settings += [_NO_OTHER_HELPER, (f"credential.{forge}.helper", _HELPER)]
        return cls(f"{forge}/{url.removeprefix(start)}", _completed(env, settings))

    def listing(self, seconds: float) -> Listing:
        """Asks the remote for its refs. It blocks, and raises GitFailed."""
        git = Git.at(env=self.env)
        return Listing.parse(
            git.run_blocking("ls-remote", "--symref", "--", self.url, seconds=seconds)
        )

    def scrubbed(self, text: str) -> str:
        """A remote may repeat what it was sent."""
        token = self.env.get("MOSAIC_TOKEN")
        return text.replace(token, "…") if token else text


def _completed(env: dict[str, str], settings: list[tuple[str, str]]) -> dict[str, str]:
    return env | QUIET | configured([*settings, *INERT]) | {"SSH_ASKPASS_REQUIRE": "never"}
