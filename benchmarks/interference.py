"""Measures the gateway's latency during a training job, bulk ingestion and overload.

    python -m benchmarks.interference DRAWINGS

The job trains the default network. Its process is suspended and resumed in alternate rounds.
"""

import asyncio
import math
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import repeat
from pathlib import Path

import click
import grpc
import numpy as np
import psutil

from benchmarks.gateway import CLASSIFY_METHOD, encode_classify_requests, start_gateway
from benchmarks.harness import ResultRow, format_spread, print_results, run_interleaved
from benchmarks.serving_load import generate_load
from strokewise import Client, read_sketches
from strokewise.services.codec import encode_drawing, encode_sketch
from strokewise.services.recognition.batch_codec import SKETCH_OVERHEAD_POINTS
from strokewise.services.recognition.batcher import MAX_QUEUED_POINTS
from strokewise.v1 import ingestion_pb2 as pb
from strokewise.v1.recognition_pb2 import BatchClassifyRequest

BATCH_CLASSIFY_METHOD = "/strokewise.v1.RecognitionService/BatchClassify"


def measure_interference(sketches, seconds=1.5, round_count=5):
    requests = encode_classify_requests(sketches)
    with start_gateway() as (address, pid), Client(address) as client:

        def measure_p99(caller_count, background_load):
            with background_load():
                load = generate_load(address, CLASSIFY_METHOD, requests, caller_count, seconds)
            return 1000 * np.percentile(load.latencies, 99)

        def compare_p99(name, background_load, caller_count, max_ratio=math.inf):
            times = run_interleaved(
                {
                    context: partial(measure_p99, caller_count, context)
                    for context in (nullcontext, background_load)
                },
                round_count,
            )
            idle_p99, loaded_p99 = times.values()
            ratio = np.median(loaded_p99) / np.median(idle_p99)
            title = f"p99 during {name}, {caller_count} caller{'s' * (caller_count > 1)}"
            cells = (
                format_spread(loaded_p99, 1, "ms"),
                f"{format_spread(idle_p99, 1, 'ms')}, alone",
                f"{ratio:.2f}x",
            )
            return ResultRow(
                title, *cells, f"at most {max_ratio}x" * (max_ratio < math.inf), ratio <= max_ratio
            )

        client.ingest("drawings", sketches)
        job = client.start_job("drawings", config="schedule.epochs = 1e6")
        next(update for update in client.watch_job(job.number) if update.stage == "transformer")
        (trainer,) = psutil.Process(pid).children()
        trainer.suspend()
        return [
            *(
                compare_p99("a job", partial(_resume_process, trainer), caller_count, 2)
                for caller_count in (1, 32)
            ),
            compare_p99("bulk ingestion", partial(_ingest_continuously, address, sketches), 1),
            _measure_overload(address, sketches),
        ]


@contextmanager
def _resume_process(process):
    process.resume()
    yield
    process.suspend()


@contextmanager
def _ingest_continuously(address, sketches):
    """Stream drawings as fast as the server accepts. Duplicates cost it as much to check."""
    request = pb.IngestRequest(dataset="drawings", drawings=map(encode_drawing, sketches[:1024]))
    with grpc.insecure_channel(address) as channel:
        ingest = channel.stream_stream("/strokewise.v1.IngestionService/Ingest")
        call = ingest(repeat(request.SerializeToString()))
        next(call)
        yield
        call.cancel()


def _measure_overload(address, sketches):
    """Send ten times as many bulk calls as the queue admits, over one second."""
    batch = sketches[:256]
    request = BatchClassifyRequest(sketches=map(encode_sketch, batch)).SerializeToString()
    point_count = sum(len(sketch.points) + SKETCH_OVERHEAD_POINTS for sketch in batch)
    call_count = 10 * MAX_QUEUED_POINTS // point_count

    async def send_burst():
        async def send_call(index):
            await asyncio.sleep(index / call_count)
            start_time = time.perf_counter()
            code = await channel.unary_unary(BATCH_CLASSIFY_METHOD)(request).code()
            return code.name, 1000 * (time.perf_counter() - start_time)

        async with grpc.aio.insecure_channel(address) as channel:
            return await asyncio.gather(*map(send_call, range(call_count)))

    rejection_latencies = [
        latency for code, latency in asyncio.run(send_burst()) if code == "RESOURCE_EXHAUSTED"
    ]
    title = f"A rejection, in a burst of {call_count} bulk calls"
    return ResultRow(
        title,
        format_spread(rejection_latencies, 0, "ms"),
        "",
        f"{len(rejection_latencies)} rejected",
    )


@click.command(help=__doc__)
@click.argument("drawings", type=click.Path(exists=True, path_type=Path))
def main(drawings):
    print_results(measure_interference(list(read_sketches(drawings))))


if __name__ == "__main__":
    main()
