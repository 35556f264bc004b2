"""The aligned arrays that kernel programs are recorded on, and their reuse between calls."""

from collections.abc import Callable
from queue import Empty, SimpleQueue

import numpy as np
from safetensors.numpy import load

from strokewise.common.arrays import AnyArray
from strokewise.inference.chunking import MAX_CHUNK_POINTS, MIN_POINTS_PER_SKETCH
from strokewise.kernels.x86.language import LANE_COUNT
from strokewise.sketches.limits import MAX_NETWORK_POINTS

# The most that `inference.chunking` puts in a chunk.
MAX_POINT_COUNT = MAX_CHUNK_POINTS + MAX_NETWORK_POINTS
MAX_SKETCH_COUNT = MAX_CHUNK_POINTS // MIN_POINTS_PER_SKETCH + 1
CACHE_LINE_BYTES = 64


class WorkspacePool[Workspace]:
    """Gives each concurrent call its own workspace, and creates one if none is idle."""

    def __init__(self, create_workspace: Callable[[], Workspace]) -> None:
        self._create_workspace = create_workspace
        self._idle_workspaces: SimpleQueue[Workspace] = SimpleQueue()

    def run[Result](self, function: Callable[[Workspace], Result]) -> Result:
        """Returns the result of `function` for a workspace that no other call is using."""
        try:
            workspace = self._idle_workspaces.get_nowait()
        except Empty:
            workspace = self._create_workspace()
        result = function(workspace)
        self._idle_workspaces.put(workspace)
        return result


def allocate_rows(
    width: int, dtype: type = np.float32, row_count: int = MAX_POINT_COUNT
) -> AnyArray:
    """Returns zeros [row_count + LANE_COUNT, width]: a kernel's last tile may pass the end."""
    return allocate_aligned((row_count + LANE_COUNT) * width, dtype).reshape(-1, width)


def allocate_aligned(size: int, dtype: type) -> AnyArray:
    """Returns zeros that start a cache line, so that no vector straddles two."""
    byte_count = size * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    return buffer[-buffer.ctypes.data % CACHE_LINE_BYTES :][:byte_count].view(dtype)


def load_aligned(content: bytes) -> dict[str, AnyArray]:
    """Returns aligned copies of the tensors in a safetensors file."""
    tensors = load(content)
    for name, array in tensors.items():
        tensors[name] = allocate_aligned(array.size, array.dtype.type).reshape(array.shape)
        tensors[name][...] = array
    return tensors
