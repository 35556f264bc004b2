"""Compares `Recognizer` with the stock network, from raw strokes to ranked labels.

    python -m benchmarks.classify DRAWINGS [--model FILE] [--threads 1 2]

The baseline is the fastest of these configurations on a sample: eager, compiled, ONNX Runtime or
OpenVINO; float or int8; in arrival order or sorted; several batch sizes; and two uses of a second
thread.
"""

import argparse
import copy
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice, product

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baselines.stock import (
    TorchBaseline,
    export_int8_stock_network,
    export_static_int8_stock_network,
    export_stock_network,
)
from benchmarks.baselines.stock_onnx import OnnxBaseline
from benchmarks.baselines.stock_openvino import OpenVinoBaseline
from benchmarks.harness import (
    ResultRow,
    format_spread,
    make_ratio_row,
    print_results,
    time_interleaved,
)
from strokewise import Recognizer, Sketch, read_sketches
from strokewise.inference.engine import Engine
from strokewise.models.device_layout import make_device_layout
from strokewise.models.model_file import read_model
from strokewise.models.network import Network
from strokewise.sketches.normalise import normalize_sketch, pack_sketches, warm_up

TARGET_SPEEDUP = 2.0
MAX_SCORE_DIFFERENCE = 0.03  # the mean, of the top scores


class BaselineRunner:
    """One configuration of a baseline, with a runner's interface so that it fits in `Engine`."""

    device = "cpu"

    def __init__(self, baseline, sort=True, batch_size=16, pool=None):
        self.compute_scores = partial(
            baseline.compute_scores, sort=sort, batch_size=batch_size, pool=pool
        )


def make_baseline_runners(baselines, threads, bulk):
    """Return every configuration to try, by name, for `bulk` or for single calls."""
    if not bulk:
        return {
            name: BaselineRunner(baseline)
            for name, baseline in baselines.items()
            if "a core" not in name
        }
    runners = {}
    for (name, baseline), size in product(baselines.items(), (1, 4, 16, 64)):
        pool = ThreadPoolExecutor(threads) if "a core" in name else None
        runners[f"{name}, sorted, {size} a batch"] = BaselineRunner(baseline, True, size, pool)
        if size == 16:
            runners[f"{name}, in arrival order"] = BaselineRunner(baseline, False, size, pool)
    return runners


def classify_singly(recognizer, sketches):
    return [recognizer.classify(sketch) for sketch in sketches]


def classify_in_bulk(recognizer, sketches):
    return list(recognizer.classify_many(sketches))


def replace_runner(recognizer, runner):
    """Return a copy of `recognizer` with the same normalisation and ranking around `runner`."""
    baseline = copy.copy(recognizer)
    baseline._stroke_engine = Engine(runner, recognizer._stroke_engine.ranker)
    return baseline


def compare_throughput(title, classify, sketches, recognizer, runners, round_count, target):
    """Select the fastest of `runners` that agrees with `recognizer`, and time both."""
    sample = sketches[: min(max(len(sketches) // 12, 4), 128)]
    baselines = {name: replace_runner(recognizer, runner) for name, runner in runners.items()}

    def sort_by_time(names, inputs, trial_round_count):
        trials = {name: partial(classify, baselines[name], inputs) for name in names}
        times = time_interleaved(trials, trial_round_count)
        return sorted(times, key=lambda name: times[name].min())

    names = sort_by_time(baselines, sample, 2)  # the first round is also the warm-up
    sample = sketches[: 3 * len(sample)]
    top_scores = np.array([answer[0].score for answer in classify(recognizer, sample)])

    def is_accurate(name):
        scores = [answer[0].score for answer in classify(baselines[name], sample)]
        return np.abs(top_scores - scores).mean() < MAX_SCORE_DIFFERENCE

    finalists = list(islice(filter(is_accurate, names), 3))
    if not finalists:
        raise RuntimeError(f"{title}: no baseline's top scores are within {MAX_SCORE_DIFFERENCE}")
    name = sort_by_time(finalists, sample, 3)[0]
    baseline = baselines[name]
    candidates = {
        "strokewise": partial(classify, recognizer, sketches),
        "baseline": partial(classify, baseline, sketches),
    }
    times = time_interleaved(candidates, round_count)
    rates, baseline_rates = (len(sketches) / seconds for seconds in times.values())
    cells = format_spread(rates, 0, "/s"), f"{format_spread(baseline_rates, 0, '/s')}, {name}"
    return make_ratio_row(title, *cells, rates / baseline_rates, target)


def make_collages(sketches, count):
    """Return very long sketches: 25 drawings in a grid, about 800 points once normalised."""
    tiles = [normalize_sketch(sketch) for sketch in sketches[: 25 * count]]
    return [
        Sketch(
            stroke + 200 * np.array(divmod(index, 5))
            for index, tile in enumerate(tiles[start : start + 25])
            for stroke in tile.strokes
        )
        for start in range(0, len(tiles), 25)
    ]


def measure_classification(
    sketches, model=None, threads=(1, 2), round_count=5, name="", compiled=True
):
    """Return the throughput rows. `sketches` are raw and labelled; the bulk rows use them all."""
    warm_up()
    sketches = random.Random(0).sample(sketches, len(sketches))
    short = [sketches[n] for n in np.flatnonzero(pack_sketches(sketches).lengths <= 16)[:200]]
    calibration_batch, rows = pack_sketches(sketches[-64:]), []
    with tempfile.TemporaryDirectory() as directory:
        float_path = export_stock_network(model, directory)
        static_path = export_static_int8_stock_network(model, directory, calibration_batch)
        onnx_paths = {
            "ONNX Runtime float32": float_path,
            "ONNX Runtime int8": export_int8_stock_network(model, directory),
            "ONNX Runtime static int8": static_path,
        }
        openvino_paths = {"OpenVINO": float_path, "OpenVINO int8": static_path}
        torch_baselines = {"eager": TorchBaseline(model)}
        if compiled:
            torch_baselines["torch.compile"] = TorchBaseline(model, compiled=True)
        for thread_count in threads:
            torch.set_num_threads(thread_count)
            recognizer = Recognizer.load(model, threads=thread_count)
            baselines = dict(torch_baselines)
            for runtime, path in onnx_paths.items():
                baselines[runtime] = OnnxBaseline(path, thread_count)
                if thread_count > 1:
                    baselines[f"{runtime}, a batch a core"] = OnnxBaseline(path, 1)
            for runtime, path in openvino_paths.items():
                baselines[runtime] = OpenVinoBaseline(path, thread_count)
                if thread_count > 1:
                    baselines[f"{runtime}, a batch a core"] = OpenVinoBaseline(
                        path, 1, thread_count
                    )
            label = f"{name}{thread_count} thread{'s' * (thread_count > 1)}"
            single_runners = make_baseline_runners(baselines, thread_count, False)
            bulk_runners = make_baseline_runners(baselines, thread_count, True)
            collages = make_collages(sketches, 8)
            for title, classify, inputs, runners, target in (
                ("one at a time", classify_singly, sketches[:300], single_runners, TARGET_SPEEDUP),
                ("many", classify_in_bulk, sketches, bulk_runners, TARGET_SPEEDUP),
                ("short, one at a time", classify_singly, short, single_runners, 0),
                ("very long, one at a time", classify_singly, collages, single_runners, 0),
            ):
                row = compare_throughput(
                    f"{label}, {title}", classify, inputs, recognizer, runners, round_count, target
                )
                rows.append(row)
    sample = sketches[:500]
    return [
        *rows,
        measure_matmul_efficiency(sample, model, round_count, name),
        measure_batch_invariance(sample, model, name),
    ]


def measure_accuracy(sketches, model=None):
    recognizer = Recognizer.load(model)
    labeled_sketches = [sketch for sketch in sketches if sketch.label in recognizer.labels]

    def compute_top1(candidate):
        answers = zip(candidate.classify_many(labeled_sketches), labeled_sketches, strict=True)
        return 100 * np.mean([answer[0].label == sketch.label for answer, sketch in answers])

    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor() as pool:
        runners = (
            BaselineRunner(OnnxBaseline(export(model, directory), 1), pool=pool)
            for export in (export_stock_network, export_int8_stock_network)
        )
        float32_accuracy, int8_accuracy = (
            compute_top1(replace_runner(recognizer, runner)) for runner in runners
        )
    accuracy = compute_top1(recognizer)
    baseline_text = f"{float32_accuracy:.2f}% in fp32, {int8_accuracy:.2f}% in dynamic int8"
    return ResultRow(
        "Top-1",
        f"{accuracy:.2f}%",
        baseline_text,
        f"{accuracy - float32_accuracy:+.2f}",
        "within 0.3",
        accuracy >= float32_accuracy - 0.3,
    )


def measure_batch_invariance(sketches, model, name):
    engine = Engine.load(model)
    single_scores = np.concatenate(
        [engine.compute_scores(pack_sketches([sketch])) for sketch in sketches]
    )
    difference = np.abs(engine.compute_scores(pack_sketches(sketches)) - single_scores).max()
    return ResultRow(
        f"{name}scores, alone and batched",
        "",
        "",
        f"{difference:.0e}",
        "within 1e-3",
        difference <= 1e-3,
    )


def count_operations(model, batch):
    """Count the multiplications and additions in the matmuls of `batch`, without padding."""
    network = Network.from_model(read_model(model)).freeze()
    with FlopCounterMode(display=False) as counter:
        network(make_device_layout(batch))
    return counter.get_total_flops()


def measure_matmul_efficiency(sketches, model, round_count, name):
    """Compare the engine's rate with that of one int8 matmul whose operands stay in cache."""
    from onnx import TensorProto, helper, numpy_helper

    from strokewise.inference.cpu_runner import OnnxSession

    size, repeats = (256, 384, 256), 500
    weights = numpy_helper.from_array(np.ones(size[1:], np.int8), "weights")
    x, y = (
        helper.make_tensor_value_info(n, t, None)
        for n, t in (("x", TensorProto.UINT8), ("y", TensorProto.INT32))
    )
    node = helper.make_node("MatMulInteger", ["x", "weights"], ["y"])
    graph = helper.make_graph([node], "matmul", [x], [y], [weights])
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    matmul, feeds = OnnxSession(proto.SerializeToString()), {"x": np.ones(size[:2], np.uint8)}

    batch, engine = pack_sketches(sketches), Engine.load(model, threads=1)
    typical = batch.take(np.argsort(np.abs(batch.lengths - batch.lengths.mean()))[:1])
    candidates = {
        "engine": lambda: engine.compute_scores(batch),
        "matmul": lambda: [len(matmul(feeds)) for _ in range(repeats)],
    }
    times = time_interleaved(candidates, round_count)
    rates = count_operations(model, typical) * len(batch) / times["engine"] / 1e9
    ceiling = 2 * np.prod(size) * repeats / times["matmul"] / 1e9
    cells = (
        format_spread(rates, 0, "GOP/s"),
        f"{format_spread(ceiling, 0, 'GOP/s')}, one int8 matmul",
    )
    return ResultRow(
        f"{name}1 thread, against the ceiling", *cells, f"{np.median(rates / ceiling):.0%}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drawings")
    parser.add_argument("--model")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print_results(
        measure_classification(
            list(read_sketches(arguments.drawings)),
            arguments.model,
            arguments.threads,
            arguments.rounds,
        )
    )
