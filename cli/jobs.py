"""The `strokewise jobs` command."""

from dataclasses import asdict
from typing import TYPE_CHECKING, TextIO

import click

from strokewise.cli.client_options import pass_client
from strokewise.cli.options import make_minutes_option, request_id_option
from strokewise.cli.reporting import json_option, print_records
from strokewise.common.errors import StrokewiseError

if TYPE_CHECKING:
    from strokewise.services.client import Client

number_argument = click.argument("number", type=click.IntRange(0, 2**63 - 1))


@click.group()
def jobs() -> None:
    """Train models on a server's data sets."""


@jobs.command("start")
@click.option("--dataset", required=True, metavar="NAME")
@click.option(
    "--init",
    metavar="VERSION",
    help="Start from this model, or `live`, `shipped`, `small` or `symbols`.",
)
@click.option(
    "--add",
    is_flag=True,
    help="Keep the classes of --init, by default the live model, and add the data set's.",
)
@make_minutes_option("Fit the job into this time.")
@click.option(
    "--config",
    type=click.File(encoding="utf-8-sig", errors="replace"),
    help="A TOML file of settings, as for `train`.",
)
@click.option("--wait", is_flag=True, help="Follow the job, and print its model's version.")
@request_id_option
@pass_client
def start_job(
    client: "Client",
    dataset: str,
    init: str | None,
    add: bool,
    minutes: float | None,
    config: TextIO | None,
    wait: bool,
    request_id: str | None,
) -> None:
    """Queue a job on a snapshot of a data set, and print its number."""
    config_text = config.read() if config else None
    job = client.start_job(dataset, init, minutes, config_text, request_id, add)
    click.echo(f"job {job.number}" if wait else job.number, err=wait)
    if wait:
        _wait_for_job(client, job.number)


@jobs.command("watch")
@number_argument
@pass_client
def watch_job(client: "Client", number: int) -> None:
    """Follow a job to its end, and print its model's version."""
    _wait_for_job(client, number)


@jobs.command("cancel")
@number_argument
@pass_client
def cancel_job(client: "Client", number: int) -> None:
    """Cancel a job, and print the state that it ended in."""
    click.echo(client.cancel_job(number).state)


@jobs.command("list")
@json_option
@pass_client
def list_jobs(client: "Client", as_json: bool) -> None:
    """List the jobs, newest first."""
    print_records(map(asdict, client.jobs()), as_json)


def _wait_for_job(client: "Client", number: int) -> None:
    """Show the job's progress and print its model's version. Raise if it does not succeed."""
    from tqdm import tqdm

    printed_status = None
    with tqdm(
        total=1.0, bar_format="{desc}{percentage:3.0f}%|{bar}| {elapsed}", disable=None
    ) as progress_bar:
        for job in client.watch_job(number):
            status = job.stage if job.state == "running" and job.stage else job.state
            progress_bar.n = job.progress
            progress_bar.set_description(status)
            if progress_bar.disable and status != printed_status:
                click.echo(printed_status := status, err=True)
    if job.state != "succeeded":
        raise StrokewiseError(
            f"job {number} failed: {job.error}" if job.error else f"job {number} was cancelled"
        )
    click.echo(job.model_version)
