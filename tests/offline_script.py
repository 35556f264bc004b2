"""Runs in an empty network namespace: classifies, teaches and serves, and prints the IP counters.

Any DNS lookup or outside connection counts there as a UDP datagram or as a missing route.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

SIOCSIFFLAGS, IFF_UP = 0x8914, 0x1
# ONNX Runtime first tries to upload about 9 seconds after it starts.
MIN_SERVER_SECONDS = 11
STROKEWISE_COMMAND = [sys.executable, "-m", "strokewise.cli"]
# The order of imports must not matter once strokewise is imported.
LIBRARY_PROGRAM = (
    "import strokewise as s, onnxruntime; s.Recognizer.load().classify(s.Sketch([[(0, 0)]]))"
)


def read_counters():
    lines = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    return {
        name: int(value)
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for name, value in zip(names, values, strict=True)
        if names[0] + name in ("Ip:OutNoRoutes", "Udp:OutDatagrams")
    }


def run_commands(examples):
    serve = [*STROKEWISE_COMMAND, "serve", "--port=0", "--web-port=0", "--data-dir=data"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            deadline = time.monotonic() + MIN_SERVER_SECONDS
            for command in (
                [*STROKEWISE_COMMAND, "classify", examples],
                [*STROKEWISE_COMMAND, "teach", examples, "--out=model"],
                [*STROKEWISE_COMMAND, "classify", examples, f"--server={address}"],
                [sys.executable, "-c", LIBRARY_PROGRAM],
            ):
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            time.sleep(max(deadline - time.monotonic(), 0))
        finally:
            server.terminate()


if __name__ == "__main__":
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    run_commands(sys.argv[1])
    print(json.dumps(read_counters()))
