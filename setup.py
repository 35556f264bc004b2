"""Maps the top-level source directories into the one `strokewise` import namespace."""

import sys

from setuptools import find_packages, setup

if sys.version_info >= (3, 15):  # pip's own message gives neither the reason nor a remedy
    sys.exit(
        "strokewise needs Python 3.14, because ONNX Runtime has no build for this Python. "
        "Run: python3.14 -m venv .venv && . .venv/bin/activate, and install again."
    )

PACKAGE_DIRECTORIES = {
    "strokewise": "api",
    "strokewise.v1": "proto/strokewise/v1",
    "strokewise.deploy": "deploy",
    **{
        f"strokewise.{directory}": directory
        for directory in (
            "common",
            "sketches",
            "kernels",
            "models",
            "inference",
            "training",
            "services",
            "cli",
        )
    },
}

setup(
    package_dir=PACKAGE_DIRECTORIES,
    packages=[
        *PACKAGE_DIRECTORIES,
        *(
            f"{name}.{subpackage}"
            for name, directory in PACKAGE_DIRECTORIES.items()
            for subpackage in find_packages(directory)
        ),
    ],
    package_data={
        "strokewise": ["py.typed"],
        "strokewise.v1": ["*.proto", "*.pyi"],
        "strokewise.services.web": ["page/*"],
        "strokewise.inference.export": ["traces/*"],
        "strokewise.models": ["weights/*"],
        "strokewise.sketches.shapes": ["*.safetensors"],
        "strokewise.deploy": ["triton/*/config.pbtxt", "triton/*/*/*"],
    },
    include_package_data=False,
)
