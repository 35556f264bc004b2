"""Finds NVIDIA's Triton server wheel, and the Python environment that runs its stages.

That server embeds Python 3.12 with numpy 1. With any later Python it needs a separate environment,
in the `triton` subdirectory of the main one. Run there as a script, this module checks that
environment and prints its `Installation`.
"""

import os
import re
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import msgspec

from strokewise.common.errors import ServiceError, StrokewiseError, require_extra

SERVER_PYTHON_VERSION = "3.12"
WHEEL_SERVER_VERSION = "2.51.0"
SERVER_VERSION_VARIABLE = "TRITON_SERVER_VERSION"  # NVIDIA's images set it
MIN_NUMPY_2_SERVER_VERSION = (2, 69)  # the 26.05 image, whose Python backend has pybind11 2.12


class Installation(msgspec.Struct, frozen=True):
    """The directories of the server's Python, and the strokewise release installed there."""

    bin_directory: str
    library_directory: str
    site_packages: str
    release: str


def check_numpy(server_version: str | None) -> None:
    """Refuses numpy 2 unless `server_version` supports it. Older servers give wrong numbers."""
    numpy_version = metadata.version("numpy")
    if numpy_version.startswith("1."):
        return
    minimum = ".".join(map(str, MIN_NUMPY_2_SERVER_VERSION))
    remedy = "run pip install 'numpy<2' in the server's Python"
    match = re.match(r"(\d+)\.(\d+)", server_version or "")
    if match is None:
        raise ServiceError(
            f"numpy {numpy_version} needs Triton server {minimum} or later, and this server's "
            f"version is unknown: set {SERVER_VERSION_VARIABLE} to it, or {remedy}"
        )
    if (int(match[1]), int(match[2])) < MIN_NUMPY_2_SERVER_VERSION:
        raise ServiceError(
            f"Triton server {server_version} gives wrong numbers with numpy {numpy_version}, "
            f"which needs server {minimum} or later: {remedy}"
        )


def find_wheel() -> Installation:
    """Returns the environment that holds NVIDIA's wheel.

    Raises:
        ServiceError: The platform or environment cannot run it. The message gives the remedy.
    """
    if sysconfig.get_platform() != "linux-x86_64":
        raise ServiceError(
            "NVIDIA's Triton server wheel needs x86-64 Linux: "
            "leave out --triton, or give it the address of a running server"
        )
    if sysconfig.get_python_version() == SERVER_PYTHON_VERSION:
        return _inspect_current_environment()
    environment_directory = Path(sys.prefix, "triton")
    python = environment_directory / "bin" / "python3"
    remedy = f"run {python} -m pip install '.[triton-server]' in strokewise's source directory"
    if not python.exists():
        raise ServiceError(
            f"NVIDIA's Triton server embeds Python {SERVER_PYTHON_VERSION}: "
            f"run python{SERVER_PYTHON_VERSION} -m venv {environment_directory}, then {remedy}"
        )
    result = subprocess.run([python, "-P", "-m", __name__], capture_output=True, text=True)
    if result.returncode:
        reason = result.stderr.strip().rpartition("\n")[2]
        raise ServiceError(
            f"{environment_directory} cannot run the Triton server ({reason}): {remedy}"
        )
    installation = msgspec.json.decode(result.stdout, type=Installation)
    if installation.release != metadata.version("strokewise"):
        raise ServiceError(
            f"{environment_directory} has another release of strokewise, {installation.release}: "
            f"{remedy}"
        )
    return installation


def _inspect_current_environment() -> Installation:
    if sysconfig.get_python_version() != SERVER_PYTHON_VERSION:
        raise ServiceError(f"the environment must be recreated with Python {SERVER_PYTHON_VERSION}")
    with require_extra("triton-server"):
        site_packages = str(metadata.distribution("nvidia-pytriton").locate_file(""))
    check_numpy(WHEEL_SERVER_VERSION)
    library_directory = sysconfig.get_config_var("LIBDIR")
    library = Path(library_directory, f"libpython{SERVER_PYTHON_VERSION}.so.1.0")
    if not library.exists():
        raise ServiceError(
            f"the Triton server needs {library}: install Python's shared library "
            f"(on Debian or Ubuntu, libpython{SERVER_PYTHON_VERSION})"
        )
    bin_directory = str(Path(sys.executable).parent)
    return Installation(
        bin_directory, library_directory, site_packages, metadata.version("strokewise")
    )


def prepare_wheel_command(backend_directory: Path) -> tuple[list[str], dict[str, str]]:
    """Returns the command and environment variables that start the wheel's server.

    Links the Python backend into the existing `backend_directory`, which must outlive the server.
    """
    installation = find_wheel()
    server_directory = Path(installation.site_packages, "pytriton", "tritonserver")
    # The backend expects its stub beside it, and the wheel has one for each version of Python.
    stub = (
        server_directory
        / "python_backend_stubs"
        / SERVER_PYTHON_VERSION
        / "triton_python_backend_stub"
    )
    (backend_directory / "python").mkdir()
    for file in (*(server_directory / "backends" / "python").glob("*.*"), stub):
        (backend_directory / "python" / file.name).symlink_to(file)
    bundled_libraries = Path(installation.site_packages, "nvidia_pytriton.libs")
    return [
        str(server_directory / "bin" / "tritonserver"),
        f"--backend-directory={backend_directory}",
    ], {
        SERVER_VERSION_VARIABLE: WHEEL_SERVER_VERSION,
        # A stub takes its packages from the first python3 on PATH.
        "PATH": _prepend_to_variable("PATH", installation.bin_directory),
        "LD_LIBRARY_PATH": _prepend_to_variable(
            "LD_LIBRARY_PATH", installation.library_directory, bundled_libraries
        ),
    }


def _prepend_to_variable(variable: str, *directories: str | Path) -> str:
    return os.pathsep.join(filter(None, [*map(str, directories), os.environ.get(variable)]))


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(msgspec.json.encode(_inspect_current_environment()))
    except StrokewiseError as error:
        sys.exit(str(error))
