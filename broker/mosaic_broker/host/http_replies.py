"""Reads an HTTP reply of bounded size. It loads httpx, so import it only once that is needed."""

import re
import ssl
from contextlib import aclosing
from typing import NamedTuple

import httpx

from mosaic_schema.inert import one_line


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    content: bytes


class ReplyTooLong(Exception):
    pass


def is_token(text: str) -> bool:
    """Check it before it goes into a header: httpx would quote a malformed one in its error."""
    return bool(re.fullmatch(r"[!-~]+", text))


def cause_of(error: httpx.HTTPError) -> str:
    """Under trio, httpx has no words for a failed handshake: they are in an earlier error.

    Only one from before anything was sent is quoted, since a later one could hold a secret.
    """
    if not isinstance(error, httpx.ConnectError | httpx.ProxyError):
        return "it gave no answer" if isinstance(error, httpx.TimeoutException) else "it broke off"
    earlier: BaseException | None = error
    while earlier and not str(earlier):
        earlier = earlier.__cause__ or earlier.__context__
    if isinstance(earlier, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {earlier.verify_message}"
    return one_line(str(earlier or "it hung up"), 200)


async def exchange(
    client: httpx.AsyncClient, request: httpx.Request, limit: int, keep: int | None = None
) -> Reply:
    """With `keep`, only so many bytes from the end. A compressed reply could unpack to any size,
    so none is asked for, and none is unpacked."""
    request.headers["Accept-Encoding"] = "identity"
    content = bytearray()
    async with aclosing(await client.send(request, stream=True)) as response:
        async for chunk in response.aiter_raw():
            content += chunk
            if keep:
                del content[:-keep]
            if len(content) > limit:
                raise ReplyTooLong
    return Reply(response.status_code, response.headers, bytes(content))
