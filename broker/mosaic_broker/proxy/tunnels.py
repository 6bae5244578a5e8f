"""Carries bytes both ways. Of a TLS connection it reads the server's name, and nothing else."""

import ssl

import trio

from mosaic_broker.proxy.clients import CHUNK_BYTES

_HANDSHAKE = b"\x16"
_HELLO_BYTES = 64 * 1024


async def relay(
    client: trio.abc.Stream, server: trio.abc.Stream, sent: bytes = b"", name: str | None = None
) -> None:
    """`sent` is what the client has sent ahead. With a `name`, TLS may ask for no other."""

    async def carry(source: trio.abc.Stream, target: trio.abc.Stream, data: bytes | None) -> None:
        try:
            if source is client and name:
                data = await _first_words(client, sent, name)
            if data is not None:
                await target.send_all(data)
                while more := await source.receive_some(CHUNK_BYTES):
                    await target.send_all(more)
                if isinstance(target, trio.SocketStream):
                    return await target.send_eof()
        except trio.BrokenResourceError:
            pass
        return nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(carry, client, server, sent)
        nursery.start_soon(carry, server, client, b"")


async def _first_words(client: trio.abc.Stream, sent: bytes, name: str) -> bytes | None:
    """None if they ask for another server, as one that shares an allowed host's address."""
    data = sent or bytes(await client.receive_some(CHUNK_BYTES))
    if not data.startswith(_HANDSHAKE):
        return data
    asked: list[str] = []
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _, server, __: asked.append(server or name)
    reader = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    more = data
    while more and len(data) <= _HELLO_BYTES:
        incoming.write(more)
        try:
            reader.do_handshake()
        except ssl.SSLWantReadError:
            data += (more := bytes(await client.receive_some(CHUNK_BYTES)))
        except ssl.SSLError:  # It has no certificate, so it always ends here.
            break
    return data if [each.lower().removesuffix(".") for each in asked] == [name] else None
