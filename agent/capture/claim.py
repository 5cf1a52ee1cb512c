"""Creates a trace file or joins one, for native/file/trace_file.c to append to.

A lock on byte 0 gives one writer its turn. Each stay holds a lock on byte 1 + its number for as
long as it lives. The cursor in the header says where the body ends.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import re
import stat
import struct
import time
import zlib
from typing import Any, NamedTuple

import psutil

from mxprof import __version__
from mxprof.capture.identity import Identity, Run
from mxprof.capture.native import to_json

_F_OFD_GETLK, _F_OFD_SETLK, _F_OFD_SETLKW = 36, 37, 38  # fcntl has these only from Python 3.9
_FLOCK = struct.Struct("hhqqi4x")
_TURN_BYTE, _FIRST_STAY_BYTE = 0, 1

_CURSOR = b"%016x %016x %08x %08x c"
_CURSOR_LENGTH, _STAYS_OFFSET = 53, 43
_CURSOR_PATTERN = re.compile(rb"([0-9a-f]{16}) [0-9a-f]{16} [0-9a-f]{8} ([0-9a-f]{8}) [cd]")
_OPENING = b'{"displayTimeUnit":"ms","otherData":{"format":"mxprof","format_version":1,'
_CURSOR_KEY = b'"cursor":"'
_CLOSING = b'{"ph":"M","name":"mxprof_end","pid":%d,"tid":%d,"args":{}}\n]}\n'
_GZIP_WITH_COMMENT = b"\x1f\x8b\x08\x10\0\0\0\0\0\x03"
_MAX_HEADER = 64 * 1024


class Claim(NamedTuple):
    path: str
    descriptor: int
    cursor_offset: int
    stay: int
    origin: int
    size: int
    replaced: bool


class _Header(NamedTuple):
    fields: dict[str, Any]
    body_end: int
    stays: int


def is_compressed(path: str) -> bool:
    return path.lower().endswith(".gz")


def claim(path: str, run: Run, identity: Identity) -> Claim:
    """The file at `path` or, while another run is using that, one beside it."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    for_this_run = _beside(path, run.id)
    choices = [path, for_this_run, _beside(path, f"{run.id}-{identity.host}")]
    for choice in choices[os.path.exists(for_this_run) :]:
        descriptor = os.open(choice, os.O_RDWR | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
        claimed = None
        try:
            claimed = _claim_in_turn(choice, descriptor, run, identity)
        finally:
            if claimed is None:
                os.close(descriptor)
        if claimed:
            return claimed
    raise OSError(errno.EBUSY, "other runs are writing it")


def _beside(path: str, mark: str) -> str:
    stem, ending = os.path.splitext(path[:-3] if is_compressed(path) else path)
    return f"{stem}.{mark}{ending}{path[-3:] if is_compressed(path) else ''}"


def _lock(descriptor: int, command: int, kind: int, byte: int, length: int = 1) -> int:
    """Returns the kind of lock that is in the way, for a query."""
    with contextlib.suppress(OSError):  # without locks, one process can still write
        answer = fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, byte, length, 0))
        return int(_FLOCK.unpack(answer)[0])
    return fcntl.F_UNLCK


def _claim_in_turn(path: str, descriptor: int, run: Run, identity: Identity) -> Claim | None:
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    compressed = is_compressed(path)
    cursor_offset = len(_GZIP_WITH_COMMENT if compressed else _OPENING + _CURSOR_KEY)
    _lock(descriptor, _F_OFD_SETLKW, fcntl.F_WRLCK, _TURN_BYTE)
    try:
        header = _read_header(descriptor, compressed, cursor_offset)
        if (
            header
            and header.fields["run"] != run.id
            and not _is_concurrent(descriptor, header, run)
        ):
            header = None
        if header and not _may_join(header, run, identity):
            return None
        replaced = header is None and os.fstat(descriptor).st_size > 0
        header = header or _write_header(descriptor, compressed, run, identity)
        os.pwrite(descriptor, b"%08x" % (header.stays + 1), cursor_offset + _STAYS_OFFSET)
        _lock(descriptor, _F_OFD_SETLK, fcntl.F_WRLCK, _FIRST_STAY_BYTE + header.stays)
        origin = header.fields["origin_monotonic_ns"] % 2**64
        return Claim(
            path, descriptor, cursor_offset, header.stays, origin, header.body_end, replaced
        )
    finally:
        _lock(descriptor, _F_OFD_SETLK, fcntl.F_UNLCK, _TURN_BYTE)


def _read_header(descriptor: int, compressed: bool, cursor_offset: int) -> _Header | None:
    """None for anything but a trace as the writer left it."""
    text = os.pread(descriptor, _MAX_HEADER, 0)
    cursor = _CURSOR_PATTERN.match(text, cursor_offset)
    if not cursor or int(cursor[1], 16) > os.fstat(descriptor).st_size:
        return None
    try:
        if compressed:
            text = zlib.decompressobj(-15).decompress(text[cursor.end() + 1 :], _MAX_HEADER)
        fields = json.loads(text.partition(b"\n")[0] + b"]}")["otherData"]
        if isinstance(fields["run"], str) and isinstance(fields["origin_monotonic_ns"], int):
            return _Header(fields, int(cursor[1], 16), int(cursor[2], 16))
    except (ValueError, LookupError, TypeError, zlib.error):
        pass
    return None


def _is_concurrent(descriptor: int, header: _Header, run: Run) -> bool:
    if os.fstat(descriptor).st_mtime_ns > run.start_unix_ns:
        return True
    if _lock(descriptor, _F_OFD_GETLK, fcntl.F_WRLCK, _FIRST_STAY_BYTE, 0) != fcntl.F_UNLCK:
        return True
    # Its launcher may be between two children. The same launcher's earlier run is over.
    other = Run.parse(header.fields["run"])
    if other is None or other.pid == run.pid:
        return False
    try:
        launcher = psutil.Process(other.pid)
        is_same_process = launcher.create_time() < other.start_unix_ns / 1e9 + 1
        return bool(is_same_process and launcher.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _may_join(header: _Header, run: Run, identity: Identity) -> bool:
    """Ranks that a shell or mpirun started each have a run of their own, but one job."""
    fields = header.fields
    is_same_job = bool(identity.job) and fields.get("job") == identity.job
    return fields.get("host") == identity.host and (fields["run"] == run.id or is_same_job)


def _write_header(descriptor: int, compressed: bool, run: Run, identity: Identity) -> _Header:
    now_unix, now = time.time_ns(), time.monotonic_ns()
    age = max(0, now_unix - run.start_unix_ns)
    fields = {
        "run": run.id,
        "job": identity.job,
        "origin_unix_ns": now_unix - age,
        "origin_monotonic_ns": now - age,
        "host": identity.host,
        "folder": run.folder,
        "command": identity.command,
        "mxprof_version": __version__,
    }
    rest = to_json(fields)[1:] + b',"traceEvents":[\n'
    closing = _CLOSING % (os.getpid(), os.getpid())
    body, tail = _compressed(_OPENING + rest, closing) if compressed else (_plain(rest), closing)
    if os.pwrite(descriptor, body + tail, 0) < len(body + tail):
        os.ftruncate(descriptor, 0)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    os.ftruncate(descriptor, len(body + tail))
    return _Header(fields, len(body), 0)


def _plain(rest: bytes) -> bytes:
    before, after = _OPENING + _CURSOR_KEY, b'",' + rest
    return before + _CURSOR % (len(before) + _CURSOR_LENGTH + len(after), 0, 0, 0) + after


def _compressed(text: bytes, closing: bytes) -> tuple[bytes, bytes]:
    """The cursor is gzip's comment. The tail is a stored block, which a writer can read back."""
    deflater = zlib.compressobj(wbits=-15)
    after = b"\0" + deflater.compress(text) + deflater.flush(zlib.Z_SYNC_FLUSH)
    body_end = len(_GZIP_WITH_COMMENT) + _CURSOR_LENGTH + len(after)
    cursor = _CURSOR % (body_end, len(text), zlib.crc32(text), 0)
    block = struct.pack("<BHH", 1, len(closing), len(closing) ^ 0xFFFF) + closing
    trailer = struct.pack("<II", zlib.crc32(text + closing), len(text + closing))
    return _GZIP_WITH_COMMENT + cursor + after, block + trailer
