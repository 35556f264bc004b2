"""The default design's stages as programs of x86 kernels, on packed points without padding."""

from collections.abc import Mapping, Sequence
from functools import partial

import msgspec
import numpy as np

from strokewise.common.arrays import AnyArray, FloatArray
from strokewise.common.errors import InputError
from strokewise.inference.x86.buffers import (
    MAX_SKETCH_COUNT,
    WorkspacePool,
    allocate_aligned,
    allocate_rows,
    load_aligned,
)
from strokewise.kernels.x86.features import CELL_FLOAT_COUNT, INK_STRIDE, PEN_STRIDE
from strokewise.kernels.x86.language import LANE_COUNT
from strokewise.kernels.x86.library import Call, Kernel, KernelLibrary, Program
from strokewise.kernels.x86.target import Target
from strokewise.models.config import MAX_SLOPE, Config
from strokewise.models.layout import HALF_CANVAS
from strokewise.sketches.batch import PackedBatch
from strokewise.sketches.limits import MAX_NETWORK_POINTS


class X86Code(msgspec.Struct, frozen=True):
    """The compiled kernels, and the architecture that they will run."""

    target: Target
    object_file: bytes
    config: Config


class X86Network:
    """Runs the graphs `augmenter`, `transformer`, `tcn` and `branches`. Thread-safe.

    Args:
        code: A MessagePack `X86Code`.
        stages: The packed weights, as a safetensors file, of each stage that will run.
    """

    def __init__(self, code: bytes, stages: list[bytes]) -> None:
        decoded = msgspec.msgpack.decode(code, type=X86Code)
        self.library = KernelLibrary(decoded.target, decoded.object_file)
        weights = {name: array for stage in stages for name, array in load_aligned(stage).items()}
        self._workspaces = WorkspacePool(partial(_Workspace, self.library, decoded.config, weights))

    def run(self, name: str, chunk: PackedBatch, features: FloatArray | None) -> list[FloatArray]:
        """Returns the outputs of the graph `name`. Only `transformer` takes `features`.

        Raises:
            InputError: The offsets of `chunk` are invalid. The kernels check no bounds.
        """
        offsets, lengths = chunk.offsets, chunk.lengths.tolist()
        is_whole = offsets[0] == 0 and offsets[-1] == len(chunk.points)
        if not is_whole or min(lengths) < 1 or max(lengths) > MAX_NETWORK_POINTS:
            raise InputError(
                f"offsets must split the {len(chunk.points)} points into sketches of 1 to "
                f"{MAX_NETWORK_POINTS} points"
            )
        return self._workspaces.run(lambda workspace: workspace.run(name, chunk, features))


class _Workspace:
    """The buffers of one concurrent call, and the programs that are recorded on them."""

    def __init__(
        self, library: KernelLibrary, config: Config, weights: Mapping[str, AnyArray]
    ) -> None:
        self._library, self._config, self._weights = library, config, weights
        self._point_count, self._sketch_count = np.zeros((2, 1), np.int64)
        self._offsets = np.zeros(MAX_SKETCH_COUNT + 1, np.int64)
        self._points, self._x = allocate_rows(3), allocate_rows(config.width)
        self._xy = allocate_rows(1), allocate_rows(1)
        self._position, self._stroke_position = (allocate_rows(1, np.int64) for _ in range(2))
        self._pen, self._ink = allocate_rows(PEN_STRIDE), allocate_rows(INK_STRIDE)
        # These three hold rows of any layer's width.
        max_width = max(
            INK_STRIDE, *(a.shape[1] for n, a in weights.items() if n.endswith(".output"))
        )
        self._hidden = allocate_rows(max_width)
        self._levels, self._hidden_levels = (allocate_rows(max_width, np.uint8) for _ in range(2))
        self._zeros = np.zeros(max_width, np.float32)
        self._programs: dict[str, tuple[Program, list[AnyArray]]] = {}

    def run(self, name: str, chunk: PackedBatch, features: FloatArray | None) -> list[FloatArray]:
        if name not in self._programs:
            self._programs[name] = self._record_program(name)
        program, outputs = self._programs[name]
        point_count, sketch_count = len(chunk.points), len(chunk)
        self._point_count[0], self._sketch_count[0] = point_count, sketch_count
        self._offsets[: sketch_count + 1] = chunk.offsets
        self._points[:point_count] = chunk.points
        if features is not None:
            self._x[:point_count] = features
        program.run()
        row_count = point_count if name == "augmenter" else sketch_count
        return [output[:row_count].copy() for output in outputs]

    def _record_program(self, name: str) -> tuple[Program, list[AnyArray]]:
        batch = self._points, self._offsets, self._sketch_count
        positions = self._position, self._stroke_position
        half_canvas = np.array([HALF_CANVAS], np.float32)
        self._calls: list[Call] = [(Kernel.LAYOUT, *batch, half_canvas, *self._xy, *positions)]
        if name != "transformer":
            cells = allocate_aligned(CELL_FLOAT_COUNT, np.float32)
            self._calls.append((Kernel.FEATURES, *batch, *self._xy, cells, self._pen, self._ink))
        outputs = []
        if name in ("augmenter", "branches"):
            self._record_geometry("augmenter", self._stroke_position)
        if name in ("transformer", "branches"):
            outputs.append(self._record_transformer())
        if name in ("tcn", "branches"):
            outputs.append(self._record_tcn())
        return Program(self._library, self._calls), outputs or [self._x]

    def _record_geometry(self, name: str, position: AnyArray) -> None:
        layers = f"{name}.mix", f"{name}.out"
        self._record_projections(layers, self._pen, self._x, position=position)
        if self._config.surroundings:
            layers = f"{name}.look", f"{name}.seen"
            self._record_projections(layers, self._ink, self._x, accumulate=True)

    def _record_transformer(self) -> AnyArray:
        config = self._config
        slopes = np.append(MAX_SLOPE * 0.5 ** np.arange(config.heads - 1), 0).astype(np.float32)
        heads = slopes, config.heads, config.head_width
        scratch = [allocate_rows(LANE_COUNT) for _ in range(3)]
        attended = allocate_rows(config.heads * config.head_width)
        sketches = *self._xy, self._offsets, self._sketch_count
        for block in (f"transformer.blocks.{index}" for index in range(config.blocks)):
            self._record_projections([f"{block}.qkv"], self._x, self._hidden)
            self._calls.append((Kernel.ATTEND, self._hidden, *sketches, *heads, *scratch, attended))
            self._record_projections([f"{block}.mix"], attended, self._x, accumulate=True)
            self._record_residual_block(block, self._x)
        return self._record_read_out("transformer.read_out")

    def _record_tcn(self) -> AnyArray:
        self._record_geometry("tcn.geometry", self._position)
        for index, dilation in enumerate(self._config.dilations):
            self._record_residual_block(f"tcn.blocks.{index}", self._x, dilation)
        embedding = self._record_read_out("tcn.read_out")
        if self._config.tcn_mixer:  # quantizing its input to the calibrated range is its clamp
            self._record_residual_block("tcn.mixer", embedding, row_count=self._sketch_count)
        return embedding

    def _record_residual_block(
        self, name: str, x: AnyArray, dilation: int = 1, row_count: AnyArray | None = None
    ) -> None:
        layers = f"{name}.up", f"{name}.down"
        self._record_projections(layers, x, x, row_count, dilation, accumulate=True)

    def _record_read_out(self, name: str) -> AnyArray:
        embedding = allocate_rows(self._config.embedding_width, row_count=MAX_SKETCH_COUNT)
        self._record_projections([f"{name}.widen"], self._x, self._hidden)
        inputs = self._hidden, self._offsets, self._sketch_count, self._config.read_out
        self._calls.append((Kernel.POOL, *inputs, *self._weights[f"{name}.norm"], embedding))
        return embedding

    def _record_projections(
        self,
        names: Sequence[str],
        x: AnyArray,
        y: AnyArray,
        row_count: AnyArray | None = None,
        dilation: int = 1,
        position: AnyArray | None = None,
        accumulate: bool = False,
    ) -> None:
        """Records one layer, or two with uint8 between them, of which the second has one tap.

        By default, the rows are the points, and a convolution crosses stroke boundaries.
        """
        row_count = self._point_count if row_count is None else row_count
        position = self._position if position is None else position

        def get_arguments(name: str) -> tuple[AnyArray | int, ...]:
            weights, output = self._weights[f"{name}.levels"], self._weights[f"{name}.output"]
            taps, input_width, output_width = weights.shape[1], 4 * weights.shape[2], len(output.T)
            return row_count, input_width, output_width, taps, dilation, position, weights, output

        first, last = get_arguments(names[0]), get_arguments(names[-1])
        first_input, last_input = (self._weights[f"{names[index]}.input"] for index in (0, -1))
        levels = self._levels
        self._calls.append((Kernel.QUANTIZE, x, *first[:2], first_input, levels))
        if len(names) == 2:
            output = last_input, 0, self._hidden_levels
            self._calls.append((Kernel.CONVOLVE_AND_QUANTIZE, levels, *first, *output))
            levels = self._hidden_levels
        residual = (y, last[2]) if accumulate else (self._zeros, 0)
        self._calls.append((Kernel.CONVOLVE, levels, *last, *residual, y))
