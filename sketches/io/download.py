"""Downloads the public data sets, with retries and resumption."""

import hashlib
import http.client
import io
import shutil
import ssl
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, urlsplit
from urllib.request import Request, urlopen

from filelock import FileLock
from tenacity import RetryCallState, Retrying, retry_if_exception

from strokewise.common.errors import InputError, ServiceError
from strokewise.common.files import copy_permissions
from strokewise.sketches.io.formats.rows import is_row, parse_json

ProgressCallback = Callable[[int], object]  # receives the byte count of each chunk

QUICKDRAW_URL = "https://storage.googleapis.com/quickdraw_dataset"
TU_BERLIN_URL = "https://cybertron.cg.tu-berlin.de/eitz/projects/classifysketch"
TU_BERLIN_MD5 = {
    "svg": "aa7d8ae9c8bf5f5cb6d28cee9741737c",
    "png": "023123df86a928a5273e3ba11990d8fd",
}
RETRY_DELAYS_SECONDS = (0.5, 1.0, 2.0, 4.0)  # the sequence restarts whenever bytes arrive

_TIMEOUT_SECONDS = 30  # per socket operation
_CHUNK_BYTES = 1 << 16
# A resumed download requests this many bytes again, to verify that the remote file is unchanged.
_OVERLAP_BYTES = 4096
_NETWORK_ERRORS = (URLError, ConnectionError, TimeoutError, ssl.SSLError, http.client.HTTPException)


def download_quickdraw(
    label: str,
    variant: str,
    max_rows: int | None,
    output_directory: Path,
    base_url: str,
    on_progress: ProgressCallback,
) -> Path:
    """Downloads one Quick, Draw! class, and returns the file's path.

    An existing file is only ever extended.

    Args:
        label: The class name.
        variant: `raw` or `simplified`.
        max_rows: How many drawings to download from the start of the file, or None for all.
        output_directory: Where `label.ndjson` is written.
        base_url: `QUICKDRAW_URL` or a mirror.
        on_progress: Called with the byte count of each chunk.

    Raises:
        InputError: `base_url` is not HTTP, or the existing file is not a prefix of the remote one.
        ServiceError: The download failed, or its content is invalid.
    """
    path = output_directory / f"{label}.ndjson"
    url = f"{base_url.rstrip('/')}/full/{variant}/{quote(label)}.ndjson"
    _download_file(url, path, max_rows, _ends_with_drawing, on_progress)
    return path


def download_tu_berlin(
    variant: str, output_directory: Path, base_url: str, on_progress: ProgressCallback
) -> Path:
    """Downloads the TU-Berlin zip archive, verifies its MD5, and returns its path.

    `variant` is `svg` or `png`. The archive is not extracted, as the readers accept it directly.
    Other arguments and errors are as in `download_quickdraw`.
    """
    path = output_directory / f"sketches_{variant}.zip"
    is_valid = partial(_has_md5, md5=TU_BERLIN_MD5[variant])
    if not (path.exists() and is_valid(path)):
        _download_file(f"{base_url.rstrip('/')}/{path.name}", path, None, is_valid, on_progress)
    return path


def _download_file(
    url: str,
    path: Path,
    max_rows: int | None,
    is_valid: Callable[[Path], bool],
    on_progress: ProgressCallback,
) -> None:
    if urlsplit(url).scheme not in ("http", "https"):
        raise InputError(f"{url} is not an http or https address")
    if path.is_symlink():
        path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}.part")
    with FileLock(path.with_name(".pull.lock")):
        if max_rows is not None:
            max_rows = max(max_rows, _count_rows(path))
        _call_with_retries(
            partial(_download_remainder, url, path, partial_path, max_rows, on_progress),
            url,
            partial_path,
        )
        if not partial_path.exists():  # the existing file was already complete
            return
        if max_rows is not None:
            with partial_path.open("r+b") as file:
                file.truncate(sum(map(len, islice(file, max_rows))))
        if not is_valid(partial_path):
            partial_path.unlink()
            raise ServiceError(f"{url} sent a damaged or different file: try again later")
        copy_permissions(path, partial_path)
        partial_path.replace(path)


def _call_with_retries(attempt: Callable[[], None], url: str, partial_path: Path) -> None:
    """Retries `attempt` on transient errors. The delays restart whenever `partial_path` grows."""
    max_size, first_attempt_number = _get_file_size(partial_path), 1

    def record_progress(state: RetryCallState) -> None:
        nonlocal max_size, first_attempt_number
        if (size := _get_file_size(partial_path)) > max_size:
            max_size, first_attempt_number = size, state.attempt_number

    def get_remaining_delays(state: RetryCallState) -> tuple[float, ...]:
        return RETRY_DELAYS_SECONDS[state.attempt_number - first_attempt_number :]

    retrying = Retrying(
        retry=retry_if_exception(_is_transient),
        after=record_progress,
        wait=lambda state: next(iter(get_remaining_delays(state)), 0),
        stop=lambda state: not get_remaining_delays(state),
        reraise=True,
    )
    try:
        retrying(attempt)
    except _NETWORK_ERRORS as error:
        reason = _describe_error(error)
        if not _is_transient(error):
            raise ServiceError(f"{url} answered {reason}") from None
        raise ServiceError(
            f"cannot fetch {url} ({reason}): run the command again to resume"
        ) from None


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code in (408, 429)
    return isinstance(error, _NETWORK_ERRORS)


def _describe_error(error: Exception) -> str:
    if isinstance(error, HTTPError):
        return f"{error.code} {error.reason}"
    if isinstance(error, URLError):
        return str(error.reason)
    return str(error) or type(error).__name__


def _download_remainder(
    url: str, path: Path, partial_path: Path, max_rows: int | None, on_progress: ProgressCallback
) -> None:
    """Makes one request for the bytes after `partial_path`, or else after an earlier `path`."""
    local_path = partial_path if partial_path.exists() else path
    response = _open_resumed_response(url, local_path)
    if response is None and local_path == path:
        raise InputError(f"{path} is not the file at {url}: move it, or choose another directory")
    if response is None:
        partial_path.unlink()
        return _download_remainder(url, path, partial_path, max_rows, on_progress)

    with response:
        row_count = 0 if max_rows is None else _count_rows(local_path)
        while max_rows is None or row_count < max_rows:
            chunk = _read_chunk(response, _CHUNK_BYTES)
            if not chunk:
                break
            if not partial_path.exists() and path.exists():
                shutil.copyfile(path, partial_path)
            with partial_path.open("ab") as file:
                file.write(chunk)
            row_count += chunk.count(b"\n")
            on_progress(len(chunk))
    if not partial_path.exists() and not path.exists():
        raise ServiceError(f"{url} sent an empty file")


def _open_resumed_response(url: str, local_path: Path) -> Any:
    """Returns the response, positioned after the bytes that `local_path` already has.

    Returns None if the end of `local_path` does not match the remote file.
    """
    tail = _read_tail(local_path, _OVERLAP_BYTES)
    start = _get_file_size(local_path) - len(tail)
    headers = {"Range": f"bytes={start}-"} if start else {}
    try:
        response = urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        error.close()
        if error.code == 416:  # the remote file is shorter than the local one
            return None
        raise
    # A server without range support sends the whole file.
    remaining_bytes = len(tail) + (0 if response.status == 206 else start)
    received_tail = b""
    while remaining_bytes and (chunk := _read_chunk(response, min(remaining_bytes, _CHUNK_BYTES))):
        remaining_bytes -= len(chunk)
        received_tail = (received_tail + chunk)[-len(tail) :]
    if remaining_bytes or received_tail != tail:
        response.close()
        return None
    return response


def _read_chunk(response: Any, size: int) -> bytes:
    chunk: bytes = response.read1(size)
    if not chunk and response.length:  # http.client reports a dropped connection as EOF
        raise ConnectionError("the connection was closed early")
    return chunk


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _read_tail(path: Path, size: int) -> bytes:
    if not path.exists():
        return b""
    with path.open("rb") as file:
        file.seek(-min(size, _get_file_size(path)), io.SEEK_END)
        return file.read()


def _count_rows(path: Path) -> int:
    if not path.exists():
        return 0
    with path.open("rb") as file:
        return sum(line.endswith(b"\n") for line in file)


def _ends_with_drawing(path: Path) -> bool:
    """Detects a proxy's login page, and a truncated response that had no Content-Length."""
    last_line = _read_tail(path, 16 * _CHUNK_BYTES).rstrip().rpartition(b"\n")[2]
    try:
        return is_row(parse_json(last_line.decode(errors="replace")))
    except InputError:
        return False


def _has_md5(path: Path, md5: str) -> bool:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False))
    return digest.hexdigest() == md5
