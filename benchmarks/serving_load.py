"""A closed-loop gRPC load generator that leaves the cores to the server under test.

grpc's Python client spends about as much CPU on a call as a server does. On a small machine that
would be charged to both servers and hide their difference, so this sends pre-encoded HTTP/2
frames (RFC 9113), one connection and one call at a time for each caller.
"""

import selectors
import socket
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS = INITIAL_WINDOW_SIZE = 4
MAX_FRAME_BYTES = 16_384  # the largest frame that every server accepts


@dataclass(frozen=True)
class LoadResult:
    seconds: float
    latencies: list[float]  # in seconds, one for each answered call


def generate_load(
    address: str, method: str, requests: Sequence[bytes], caller_count: int, seconds: float
) -> LoadResult:
    """Call `method` from `caller_count` connections for `seconds`, cycling through `requests`.

    `requests` are serialized messages. A failed call raises.
    """
    latencies: list[float] = []
    request_cycle = cycle(requests)
    with selectors.DefaultSelector() as selector:
        callers = [Caller(address, method) for _ in range(caller_count)]
        start = time.perf_counter()
        for caller in callers:
            selector.register(caller.socket, selectors.EVENT_READ, caller)
            caller.send_request(next(request_cycle))
        # Each caller waits for its last answer: disconnecting mid-call can crash Triton.
        while selector.get_map():
            ready = selector.select(timeout=30)
            if not ready:
                raise TimeoutError(f"{address} sent no response for 30 s")
            for key, _ in ready:
                if key.data.receive_response():
                    now = time.perf_counter()
                    latencies.append(now - key.data.sent_at)
                    if now - start < seconds:
                        key.data.send_request(next(request_cycle))
                    else:
                        selector.unregister(key.fileobj)
        elapsed = time.perf_counter() - start
    for caller in callers:
        caller.socket.close()
    return LoadResult(elapsed, latencies)


class Caller:
    """One connection, which makes one call of `method` at a time."""

    def __init__(self, address: str, method: str) -> None:
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + _encode_frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, 1 << 30))
            + _encode_frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30))
        )
        fields = {
            ":method": "POST",
            ":scheme": "http",
            ":path": method,
            ":authority": address,
            "content-type": "application/grpc",
            "te": "trailers",
        }
        # RFC 7541: the first call sends literal fields, and later calls their table indices.
        self._headers = b"".join(
            bytes([0x40, len(name), *name.encode(), len(value), *value.encode()])
            for name, value in fields.items()
        )
        self._indexed_headers = bytes(0x80 | 62 + index for index in reversed(range(len(fields))))
        self._stream_id = -1
        self._buffer = b""
        self._is_call_open = self._has_response = False
        self._unparsed_data = b""
        self.sent_at = 0.0

    def send_request(self, request: bytes, is_last: bool = True) -> None:
        """Send one message. It starts a call, unless the previous one was not `is_last`."""
        frames = []
        if not self._is_call_open:
            self._stream_id += 2
            self._has_response = False
            frames.append(_encode_frame(HEADERS, END_HEADERS, self._stream_id, self._headers))
            self._headers = self._indexed_headers
        self._is_call_open = not is_last
        body = struct.pack(">BI", 0, len(request)) + request
        for start in range(0, len(body), MAX_FRAME_BYTES):
            flags = END_STREAM if is_last and start + MAX_FRAME_BYTES >= len(body) else 0
            frames.append(
                _encode_frame(DATA, flags, self._stream_id, body[start : start + MAX_FRAME_BYTES])
            )
        self.sent_at = time.perf_counter()
        self.socket.sendall(b"".join(frames))

    def receive_response(self, on_message: Callable[[bytes], None] | None = None) -> bool:
        """Read the available frames, and return whether they finished the call."""
        finished = False
        for frame_type, flags, payload in self._read_frames():
            if frame_type == DATA:
                self._has_response = True
                if on_message:
                    self._parse_messages(payload, on_message)
            elif frame_type == HEADERS and flags & END_STREAM:
                if not self._has_response:  # a unary call that fails carries no message
                    raise RuntimeError(f"a call failed: {payload!r}")
                finished = True
            elif frame_type in (SETTINGS, PING) and not flags & ACK:
                self.socket.sendall(
                    _encode_frame(frame_type, ACK, 0, payload if frame_type == PING else b"")
                )
            elif frame_type == GOAWAY or (frame_type == RST_STREAM and any(payload)):
                raise ConnectionError(f"the server ended a call: {payload!r}")
        return finished

    def _parse_messages(self, payload: bytes, on_message: Callable[[bytes], None]) -> None:
        data = self._unparsed_data + payload
        while len(data) >= 5 and len(data) >= (end := 5 + int.from_bytes(data[1:5])):
            on_message(data[5:end])
            data = data[end:]
        self._unparsed_data = data

    def _read_frames(self) -> Iterator[tuple[int, int, bytes]]:
        received = self.socket.recv(65_536)
        if not received:
            raise ConnectionError("the server closed the connection")
        data = self._buffer + received
        while len(data) >= 9 and len(data) >= (end := 9 + int.from_bytes(data[:3])):
            yield data[3], data[4], data[9:end]
            data = data[end:]
        self._buffer = data


def _encode_frame(frame_type: int, flags: int, stream_id: int, payload: bytes) -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | frame_type, flags, stream_id) + payload
