"""The baseline: the same network and weights in stock `torch.nn` layers, on padded batches.

It has what a careful user would give it: folded batch norms, and strokewise's normalisation and
input features.
"""

import logging
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.baselines.stock_onnx import PaddedBaseline, pad_batch
from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.kernels.fusion import fuse_reference
from strokewise.models import augmenter
from strokewise.models.layout import Layout
from strokewise.models.model_file import read_model
from strokewise.models.network import Network
from strokewise.models.tcn import MIXER_INPUT_LIMIT


def make_linear(projection):
    """Return an `nn.Linear` that shares the weights of a one-tap `projection`."""
    layer = nn.Linear(*projection.weight.T.shape, bias=projection.bias is not None)
    layer.weight, layer.bias = projection.weight, projection.bias
    return layer


class CausalConv(nn.Module):
    """A `Projection` as an `nn.Conv1d`, on [sketches, channels, length]."""

    def __init__(self, projection):
        super().__init__()
        filters = projection.weight.unflatten(1, (projection.taps, -1)).flip(1).mT.contiguous()
        outputs, inputs, taps = filters.shape
        self.conv = nn.Conv1d(inputs, outputs, taps, dilation=projection.dilation)
        self.conv.weight, self.conv.bias = nn.Parameter(filters, False), projection.bias
        self.left_padding = (taps - 1) * projection.dilation

    def forward(self, x):
        return self.conv(F.pad(x, (self.left_padding, 0)) if self.left_padding else x)


class CausalMatmul(nn.Module):
    """`CausalConv` as one `nn.Linear` over shifted copies, which int8 quantization accelerates."""

    def __init__(self, projection):
        super().__init__()
        self.linear = make_linear(projection)
        self.lags = [tap * projection.dilation for tap in range(1, projection.taps)]

    def forward(self, x):
        x = x.mT  # ONNX Runtime cancels these transposes between layers
        shifted = [F.pad(x, (0, 0, lag, 0))[:, :-lag] for lag in self.lags]
        return self.linear(torch.cat([x, *shifted], 2) if shifted else x).mT


def make_mlp(first, second):
    return nn.Sequential(make_linear(first), nn.ReLU(), make_linear(second))


def make_surroundings_mlp(geometry):
    return geometry.surroundings and make_mlp(geometry.look, geometry.seen)


class StockTransformer(nn.Module):
    """The augmenter and the transformer branch."""

    def __init__(self, network):
        super().__init__()
        branch, self.is_paper_design = network.transformer, network.config.design == "paper"
        self.heads = network.config.heads
        self.register_buffer("slopes", branch.slopes)
        self.blocks = nn.ModuleList(
            nn.ModuleDict(
                {n: m if n.endswith("norm") else make_linear(m) for n, m in block.named_children()}
            )
            for block in branch.blocks
        )
        if self.is_paper_design:
            self.register_buffer("sinusoids", branch.sinusoids)
            self.encoder = nn.ModuleList(map(make_linear, network.augmenter.encoder))
        else:
            self.mix, self.out = (
                make_linear(network.augmenter.mix),
                make_linear(network.augmenter.out),
            )
            self.surroundings = make_surroundings_mlp(network.augmenter)
            self.widen, self.norm = make_linear(branch.read_out.widen), branch.read_out.norm

    def forward(self, x, surroundings, points, mask):
        attention_bias = ((mask - 1) * 1e4)[:, None, None]
        return (
            self.paper_forward(x, attention_bias)
            if self.is_paper_design
            else self.default_forward(x, surroundings, points, mask, attention_bias)
        )

    def apply_attention(self, block, x, attention_bias):
        q, k, v = block.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = F.scaled_dot_product_attention(q, k, v, attention_bias.to(q.dtype))
        return x + block.mix(mixed.transpose(1, 2).flatten(2))

    def default_forward(self, x, surroundings, points, mask, attention_bias):
        pen = points[..., 2:].to(x.dtype)
        previous = F.pad(x, (0, 0, 1, 0))[:, :-1] * pen
        x = torch.cat([x, previous, F.pad(previous, (0, 0, 1, 0))[:, :-1] * pen], 2)
        x = self.out(self.mix(x).relu())
        if self.surroundings is not None:
            x = x + self.surroundings(surroundings)
        dx, dy = (points[:, None, :, None, n] - points[:, None, None, :, n] for n in (0, 1))
        attention_bias = attention_bias - (dx * dx + dy * dy).sqrt() * self.slopes[:, None, None]
        for block in self.blocks:
            x = self.apply_attention(block, x, attention_bias)
            x = x + block.down(block.up(x).relu())
        return self.norm(pool_padded(self.widen(x).relu(), mask[:, :, None], 1))

    def paper_forward(self, x, attention_bias):
        for layer in self.encoder:
            x = layer(x).relu()
        position_encodings = F.embedding(torch.arange(x.shape[1], device=x.device), self.sinusoids)
        for step, block in enumerate(self.blocks):
            y = block.mix_norm(
                self.apply_attention(
                    block, x + position_encodings + self.sinusoids[step], attention_bias
                )
            )
            x = x + block.down_norm(y + block.down(block.up(y).relu()))
        return x[:, 0]


class StockTCN(nn.Module):
    """The TCN branch, with layers of the class `convolution`."""

    def __init__(self, network, convolution):
        super().__init__()
        branch, self.is_paper_design = network.tcn, network.config.design == "paper"
        self.blocks = nn.ModuleList(
            nn.ModuleDict({name: convolution(layer) for name, layer in block.named_children()})
            for block in branch.blocks
        )
        if not self.is_paper_design:
            self.mix, self.out = convolution(branch.geometry.mix), convolution(branch.geometry.out)
            self.surroundings = make_surroundings_mlp(branch.geometry)
            self.mixer = branch.mixer and make_mlp(branch.mixer.up, branch.mixer.down)
            self.widen, self.norm = convolution(branch.read_out.widen), branch.read_out.norm

    def forward(self, x, surroundings, mask):
        x = x.mT
        if self.is_paper_design:
            for block in self.blocks:
                skip = block.skip(x) if "skip" in block else x
                x = (block.second(block.first(x).relu()).relu() + skip).relu()
            last = mask.sum(1).long() - 1
            return x[torch.arange(x.shape[0], device=x.device), :, last]
        x = self.out(self.mix(x).relu())
        if self.surroundings is not None:
            x = x + self.surroundings(surroundings).mT
        for block in self.blocks:
            x = x + block.down(block.up(x).relu())
        x = self.norm(pool_padded(self.widen(x).relu(), mask[:, None], 2))
        return (
            x
            if self.mixer is None
            else x + self.mixer(x.clamp(-MIXER_INPUT_LIMIT, MIXER_INPUT_LIMIT))
        )


def pool_padded(x, mask, axis):
    """Concatenate the masked mean and maximum of `x` along `axis`."""
    x = x * mask.to(x.dtype)  # x is never negative
    return torch.cat([x.sum(axis) / mask.sum(axis), x.amax(axis)], 1)


class StockNetwork(nn.Module):
    """Maps `pad_batch`'s arrays, [sketches, length, 3] and [sketches, length], to scores."""

    def __init__(self, path=None, convolution=CausalConv):
        super().__init__()
        network = Network.from_model(read_model(path)).freeze()
        self.geometry = getattr(network.tcn, "geometry", None)
        self.transformer, self.tcn = StockTransformer(network), StockTCN(network, convolution)
        self.fusion = network.fusion
        self.eval()

    def forward(self, points, mask):
        logits = self.compute_logits(points, mask)
        return fuse_reference(*logits, self.fusion.rule, self.fusion.calibration)

    def compute_logits(self, points, mask):
        """Return the Transformer's logits and the TCN's."""
        features = compute_input_features(self.geometry, points)
        heads = self.fusion.heads
        first = heads["transformer"](self.transformer(*features, points, mask))
        second = heads["tcn"](self.tcn(*features, mask))
        return first, second


def compute_input_features(geometry, points):
    """Return the point and surroundings features, which both branches share."""
    position = torch.arange(points.shape[1], device=points.device).repeat(points.shape[0])
    offsets = torch.arange(points.shape[0] + 1, device=points.device) * points.shape[1]
    layout = Layout(points.flatten(0, 1).T, position, position, offsets, 0)
    if geometry is None:
        parts = augmenter.compute_steps(layout).T, None
    else:
        parts = geometry.compute_reference_features(layout)
    return [x if x is None else x.unflatten(0, points.shape[:2]) for x in parts]


class TorchBaseline(PaddedBaseline):
    """Runs the stock network in PyTorch, eagerly or with `torch.compile`."""

    def __init__(self, path, compiled=False):
        network = StockNetwork(path)
        torch._dynamo.config.recompile_limit = 64  # past the default of 8, it would run eagerly
        self.network = torch.compile(network, dynamic=True) if compiled else network

    @torch.no_grad()
    def run(self, points, mask):
        return self.network(torch.from_numpy(points), torch.from_numpy(mask)).numpy()


def export_stock_network(model_path, directory, convolution=CausalConv):
    """Export the baseline as float32 ONNX into `directory`, unless it exists. Return its path."""
    path = Path(directory) / f"{convolution.__name__}-{read_model(model_path).card.version}.onnx"
    if not path.exists():
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        torch.onnx.export(
            StockNetwork(model_path, convolution),
            tuple(torch.from_numpy(np.array(array)) for array in pad_batch(make_sample_batch())),
            input_names=["points", "mask"],
            dynamic_shapes=[dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)] * 2,
            opset_version=20,  # with 23 and its fused attention, the baseline is no faster
            dynamo=True,
            verbose=False,
        ).save(path)
    return path


def export_int8_stock_network(model_path, directory):
    """Export the baseline with ONNX Runtime's dynamic int8 quantization. Return its path.

    The convolutions are written as matmuls, since its integer convolutions are slower than float32.
    """
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    path = export_stock_network(model_path, directory, CausalMatmul)
    quantized_path = path.with_suffix(".int8.onnx")
    if not quantized_path.exists():
        model = onnx.load(path)
        # The quantizer transposes weights, which then contradict their recorded shapes.
        del model.graph.value_info[:]
        quantize_dynamic(model, quantized_path, op_types_to_quantize=["MatMul", "Gemm"])
    return quantized_path


def export_static_int8_stock_network(model_path, directory, calibration_batch):
    """Export the baseline with calibrated int8 layers, in the QDQ form. Return its path.

    Only the layers' inputs and weights are quantized, as in strokewise's own engine.
    """
    import onnx
    from onnxruntime import quantization

    path = export_stock_network(model_path, directory, CausalMatmul)
    model = onnx.load(path)
    del model.graph.value_info[:]
    weight_names = {
        tensor.name for tensor in model.graph.initializer if min(tensor.dims or [0]) >= 32
    }
    layers = [
        node.name
        for node in model.graph.node
        if node.op_type == "MatMul" and node.input[1] in weight_names
    ]
    feeds = (
        dict(zip(("points", "mask"), pad_batch(calibration_batch.take(np.array([n]))), strict=True))
        for n in range(len(calibration_batch))
    )
    quantization.quantize_static(
        model,
        quantized_path := path.with_suffix(".static.onnx"),
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        nodes_to_quantize=layers,
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        reduce_range=True,  # without VNNI, full-range weights overflow
        activation_type=quantization.QuantType.QUInt8,
        extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
    )
    return quantized_path
