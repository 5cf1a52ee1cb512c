"""A trace file's text as UTF-8 chunks, whatever its compression and encoding."""

from __future__ import annotations

import codecs
import itertools
import json
import os
import zlib
from typing import BinaryIO, Callable, Iterator

from ..errors import UserError
from . import stale

CHUNK_BYTES = 96 * 1024  # A chunk and its decoded events stay in the CPU's cache.
GZIP_MAGIC = b"\x1f\x8b"


class TraceError(UserError):
    """A file that cannot be read as a trace."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"{path}: {problem}")


class Source:
    """One pass over a file, which may be a pipe. `advance` is told of each byte read."""

    def __init__(self, path: str, advance: Callable[[int], None] | None = None) -> None:
        self.path = path
        self.cut_short = False
        self.bytes_left = 0  # of a file as it was opened, and no more than 0 of a pipe
        self.text_bytes = 0
        self._advance = advance
        self._stamp_at_open: tuple[int, int] | None = None

    def error(self, problem: str) -> TraceError:
        return TraceError(self.path, problem)

    def is_being_written(self) -> bool:
        return os.path.isfile(self.path) and self._stamp() != self._stamp_at_open

    def chunks(self) -> Iterator[bytes]:
        if stale.is_marked(self.path):
            raise self.error(
                "this trace is older than the last `mxprof run`, which has not replaced it; "
                "record again, with mxprof and its variables in reach of the Python that imports "
                "MXNet, or rename the file to read it"
            )
        try:
            with open(self.path, "rb") as file:
                self._stamp_at_open = self._stamp()
                self.bytes_left = self._stamp_at_open[0]
                head, chunks = peek(self._read(file), len(GZIP_MAGIC))
                if head.startswith(GZIP_MAGIC):
                    chunks = self._gunzip(chunks)
                for chunk in _as_utf8(chunks):
                    self.text_bytes += len(chunk)
                    yield chunk
        except FileNotFoundError:
            raise self.error(
                "no such file; record a trace with `MXNET_PROFILER_AUTOSTART=1 python script.py`"
            ) from None
        except IsADirectoryError:
            raise self.error("this is a folder; name the trace file inside it") from None
        except OSError as error:
            raise self.error(f"cannot be read: {error.strerror}") from None

    def _stamp(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_size, status.st_mtime_ns

    def _read(self, file: BinaryIO) -> Iterator[bytes]:
        while chunk := file.read(CHUNK_BYTES):
            self.bytes_left -= len(chunk)
            if self._advance:
                self._advance(len(chunk))
            yield chunk

    def _gunzip(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Unlike the gzip module, this gives every byte up to a tear."""
        inflater = zlib.decompressobj(wbits=31)
        for data in chunks:
            while True:
                if inflater.eof:
                    data = inflater.unused_data + data
                    if not data.startswith(GZIP_MAGIC[: len(data)]):
                        return  # Padding after the last member.
                    inflater = zlib.decompressobj(wbits=31)
                checkpoint = inflater.copy()
                try:
                    text = inflater.decompress(data, CHUNK_BYTES)
                except zlib.error:
                    yield from _inflate_until_error(checkpoint, data)
                    self.cut_short = True
                    return
                yield text
                data = b"" if inflater.eof else inflater.unconsumed_tail
                if not (inflater.unused_data if inflater.eof else text or data):
                    break
        self.cut_short = not inflater.eof


def _inflate_until_error(inflater: zlib._Decompress, data: bytes) -> Iterator[bytes]:
    """zlib discards a call's output along with its error, so feed it single bytes."""
    text = bytearray()
    try:
        for position in range(len(data)):
            text += inflater.decompress(data[position : position + 1])
    except zlib.error:
        yield bytes(text)


def peek(chunks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """At least the first `size` bytes, if there are that many, and the whole stream."""
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= size:
            break
    return head, itertools.chain([head], chunks)


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head, chunks = peek(chunks, 4)
    # A log that was emptied under its writer starts with zeros, in any encoding.
    encoding = json.detect_encoding(head) if any(head[:4]) else "utf-8"
    if encoding == "utf-8-sig":
        yield next(chunks)[len(codecs.BOM_UTF8) :]
    elif encoding != "utf-8":
        chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))
    yield from chunks
