"""Downloads files from the Hugging Face hub into its cache, and resolves `hf://` model names."""

import re
from pathlib import Path

from strokewise.common.errors import ModelError

WEIGHTS_FILE_NAME = "model.safetensors"  # never a pickle, and never code

# `pathlib.Path` collapses the two slashes, so one is also accepted.
_HUB_PREFIX = re.compile("hf:(//?|$)")
_HUB_NAME = re.compile(r"hf://([\w.-]+/[\w.-]+)/?(?:@([\w.-]+(?:/[\w.-]+)*))?", re.ASCII)
# Users of mirrors set the hub's timeout to decades. Its HTTP library overflows past 24 days.
_MAX_TIMEOUT_SECONDS = 86_400


def is_hub_name(name: str) -> bool:
    """Return whether the model `name` refers to the hub, and not to a local file."""
    return _HUB_PREFIX.match(name) is not None


def format_hub_name(name: str) -> str:
    """Return a name that `is_hub_name` accepts, with both of its slashes."""
    return _HUB_PREFIX.sub("hf://", name, count=1)


def download_hub_model(name: str) -> Path:
    """Return the cached `model.safetensors` of `hf://USER/REPO[@REVISION]`, downloaded if needed.

    Raises:
        ModelError: If `name` is malformed, or the download fails.
    """
    name = format_hub_name(name)
    match = _HUB_NAME.fullmatch(name)
    if match is None or ".." in name:
        raise ModelError(f"{name[:200]!r} is not a hub model: expected hf://USER/REPO[@REVISION]")
    repository, revision = match.groups("main")
    return download_hub_file(repository, WEIGHTS_FILE_NAME, revision, name)


def download_hub_file(repository: str, file_name: str, revision: str, description: str) -> Path:
    """Return the cached file's path. A cached file needs no network.

    Args:
        repository: `USER/REPO`.
        file_name: The file's path in the repository.
        revision: A branch, a tag or a commit.
        description: Identifies the repository in an error message.

    Raises:
        ModelError: If the file is not cached, and cannot be downloaded.
    """
    from huggingface_hub import constants, errors, hf_hub_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    try:
        return Path(hf_hub_download(repository, file_name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        reason = f"revision {revision} has no file named {file_name}"
    except errors.RevisionNotFoundError:
        reason = f"there is no revision {revision}"
    except errors.RepositoryNotFoundError:
        reason = "there is no such repository, or it needs a token: check its name, or set HF_TOKEN"
    except Exception as error:  # the hub's client also raises its HTTP library's errors
        summary = str(error).strip().partition("\n")[0].partition(". ")[0]
        reason = (
            f"{summary}: check its name and the network, or copy in the Hugging Face cache of a "
            "machine that has it"
        )
    raise ModelError(f"cannot download {description}: {reason}")
