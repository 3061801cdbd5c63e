"""Reads an HTTP reply without trusting the server about its size."""

from collections.abc import Iterable

CHUNK = 2**16


class TooLarge(Exception):
    pass


def read_body(chunks: Iterable[bytes], limit: int) -> bytearray:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > limit:
            raise TooLarge(f"the reply is past the limit of {limit // 2**20} MB")
    return body
