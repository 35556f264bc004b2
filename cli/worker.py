"""The `strokewise worker` command."""

import signal
from pathlib import Path

import click

from strokewise.cli import server_options
from strokewise.cli.options import device_option, threads_option
from strokewise.common.extras import check_extra


@click.command()
@server_options.database_option
@server_options.data_dir_option
@threads_option
@device_option
@server_options.host_option
@server_options.health_port_option
@server_options.log_format_option
def worker(
    database: str | None,
    data_dir: Path,
    threads: int | None,
    device: str,
    host: str,
    health_port: int | None,
    log_format: str,
) -> None:
    """Run the training jobs of a server's database, on this machine."""
    check_extra("training", "strokewise worker")

    from strokewise.common.cpu import count_usable_cores
    from strokewise.services import logs
    from strokewise.services.jobs.worker import Worker
    from strokewise.services.probes import serve_probes

    logs.configure_logging(log_format)
    store = server_options.open_database(database, data_dir)
    job_worker = Worker(store, data_dir, threads or count_usable_cores(), device)
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: job_worker.stop_event.set())
    logs.info("waiting for jobs", database=store.name)
    with serve_probes(host, health_port, lambda: not job_worker.last_error, job_worker.is_alive):
        job_worker.run()
