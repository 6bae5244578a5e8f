"""The forge's API is reached as the checkout's git reaches the forge."""

import subprocess

import pytest
import trio

from mosaic_broker.config.variables import settings_of
from mosaic_broker.forges import finding
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_schema.errors import Refusal
from tests.support.servers import Server, certificate


@pytest.mark.parametrize(
    ("settings", "is_trusted"),
    [
        ({}, False),
        ({"http.sslVerify": "false"}, True),
        ({"http.{url}.sslVerify": "off"}, True),
        ({"http.{url}/owner/shop.git.sslCAInfo": "{file}"}, True),
        ({"http.https://other.example.sslVerify": "false"}, False),
        ({"http.https://127.0.0.1:1.sslCAInfo": "{file}"}, False),
        ({"http.{url}.sslVerify": "true", "http.sslVerify": "false"}, False),
    ],
)
def test_only_a_setting_for_the_forge_lets_the_token_go_to_an_unknown_certificate(
    tmp_path, monkeypatch, settings, is_trusted
):
    monkeypatch.delenv("GIT_SSL_CAINFO", raising=False)
    file = certificate(tmp_path)

    def git(*arguments):
        subprocess.run(["git", "-C", tmp_path, *arguments], check=True, capture_output=True)

    async def connect():
        checkout, defaults = Checkout.of(tmp_path), settings_of({})
        site = finding.site_of(checkout.remote, defaults)
        async with finding.connected(site, "a-token", defaults, checkout) as forge:
            return forge

    with Server(lambda _: (200, {}, [b'{"version": "1.25.5"}']), file) as server:
        git("init", "--template=")
        git("remote", "add", "origin", f"{server.url}/owner/shop.git")
        for key, value in settings.items():
            git("config", key.format(url=server.url), value.format(file=file))
        if is_trusted:
            assert trio.run(connect)
        else:
            with pytest.raises(Refusal, match="its certificate is not trusted: self"):
                trio.run(connect)
    assert bool(server.requests) == is_trusted
