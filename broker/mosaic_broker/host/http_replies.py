"""Reads an HTTP reply of bounded size. It loads httpx, so import it only once that is needed."""

import re
from contextlib import aclosing
from typing import NamedTuple

import httpx


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    content: bytes


class ReplyTooLong(Exception):
    pass


def is_token(text: str) -> bool:
    """Check it before it goes into a header: httpx would quote a malformed one in its error."""
    return bool(re.fullmatch(r"[!-~]+", text))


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
