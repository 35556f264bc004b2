"""Redraws the paper's figures 4 to 6 into docs/figures, on model-made drawings.

    python -m benchmarks.figures QUICKDRAW

Figure 5 trains two small models, which takes a few minutes.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import nn

from strokewise import Recognizer, Sketch, read_sketches
from strokewise.inference.heat_maps import render_png
from strokewise.models.config import BRANCHES
from strokewise.models.model_file import ModelCard, write_model
from strokewise.training import loop
from strokewise.training.data.dataset import load_dataset
from strokewise.training.data.splits import DataSource
from strokewise.training.distributed import init_distributed
from strokewise.training.objectives import ClassificationObjective
from strokewise.training.paper import ConcatenationBaseline
from strokewise.training.recipe import PRESETS, apply_overrides
from strokewise.training.run import TrainingRun
from strokewise.training.trainer import build_network, train_network

ROOT = Path(__file__).parents[1]
CLASSES = "ant bat bee bicycle car cat clock fan flower house ladder spider sun tree umbrella"


def draw_oval(x, y, width, height, angle=0.0):
    angles = np.linspace(0, 2 * np.pi, 40)
    points = (width * np.cos(angles) + 1j * height * np.sin(angles) + x + 1j * y) * np.exp(
        1j * angle
    )
    return np.stack([points.real, points.imag], 1)


def draw_fan():
    blades = [draw_oval(24, 0, 19, 9, angle) for angle in 0.4 + np.arange(4) * np.pi / 2]
    stand = [[(-6, 50), (-7, 95)], [(6, 50), (7, 95)], draw_oval(0, 102, 32, 8)]
    return Sketch([draw_oval(0, 0, 50, 50), draw_oval(0, 0, 5, 5), *blades, *stand])


def draw_ant():
    legs = [[(x, 12), (x - 5, 27), (x - 2, 40)] for x in (-10, 4, 28, 42)]
    antennae = [[(-38, -13), (-44, -32), (-53, -35)], [(-30, -13), (-27, -32), (-19, -37)]]
    return Sketch(
        [
            draw_oval(-34, 0, 15, 14),
            draw_oval(-2, 0, 17, 13),
            draw_oval(38, 0, 23, 15),
            *legs,
            *antennae,
        ]
    )


def train_separate_and_joint(data, directory):
    """Yield a recognizer whose branches were trained separately, then one trained jointly."""
    recipe = apply_overrides(
        PRESETS["default"], {"schedule": {"epochs": 1, "least_steps": 300, "batch_size": 64}}
    )
    recipe = apply_overrides(recipe, {"augmentation": {"strangers": 0}})
    dataset = load_dataset(DataSource(data, classes=CLASSES.split()))
    separate_network, joint_network = (build_network(recipe, dataset) for _ in range(2))
    with init_distributed() as distributed:
        run = TrainingRun(dataset, recipe, directory, distributed)
        train_network(run, separate_network)
        embed = ConcatenationBaseline(joint_network)
        joint = ClassificationObjective(embed, nn.Linear(embed.width, len(dataset.labels)), recipe)
        loop.train_stage(run, "concatenation", joint)
        loop.recompute_batch_norm_stats(run, joint)
    # The product of two softmaxes is the softmax of the summed logits, and Frank's norm is near it.
    for branch, half in zip(BRANCHES, joint.head.weight.data.chunk(2, 1), strict=True):
        head = joint_network.fusion.heads[branch]
        head.weight.data, head.bias.data = half.contiguous(), joint.head.bias.data / 2
    for name, network in ("apart", separate_network), ("together", joint_network):
        card = ModelCard(recipe.network, dataset.labels, "frank", 0)
        write_model(directory / name, card, network.export_weights())
        yield name, Recognizer.load(directory / name)


def main(data):
    shipped, output_directory = Recognizer.load(), ROOT / "docs" / "figures"
    bicycle, umbrella = (
        next(read_sketches(ROOT / f"examples/{name}.svg")) for name in ("bicycle", "umbrella")
    )
    reversed_ant = Sketch([stroke[::-1] for stroke in draw_ant().strokes[::-1]])
    for name, sketches in (
        ("heads", [draw_fan(), bicycle, umbrella]),
        ("order", [draw_ant(), reversed_ant]),
    ):
        (output_directory / f"{name}.png").write_bytes(
            render_png([(sketch, shipped.explain(sketch)) for sketch in sketches])
        )
    with tempfile.TemporaryDirectory() as directory:
        rows = [
            (
                draw_fan(),
                replace(
                    explanation := model.explain(draw_fan()), label=f"{name}: {explanation.label}"
                ),
            )
            for name, model in train_separate_and_joint(Path(data), Path(directory))
        ]
    (output_directory / "fusion.png").write_bytes(render_png(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
