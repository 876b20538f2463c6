"""Files from the Hugging Face hub, with a quick answer when it cannot be reached."""

from pathlib import Path

from hyro_mmseg.errors import InputError, reason

_TIMEOUT_SECONDS = 5


def fetch(repo: str, filename: str, remedy: str, repo_type: str = 'model') -> Path:
    """The local path of a hub file, downloaded unless the cache has it.

    ``remedy`` ends the error message, and tells the user how to name local weights instead.
    """
    import huggingface_hub as hub

    try:
        if isinstance(
            cached := hub.try_to_load_from_cache(repo, filename, repo_type=repo_type), str
        ):
            return Path(cached)
        # A download retries for minutes and then hides the cause, so ask once beforehand.
        url = hub.hf_hub_url(repo, filename, repo_type=repo_type)
        hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
        return Path(hub.hf_hub_download(repo, filename, repo_type=repo_type))
    except Exception as error:  # The hub's HTTP client, and so its errors, vary by release.
        raise InputError(
            f'Could not download {filename} from the Hugging Face repository {repo} '
            f'({reason(error)}). {remedy}'
        ) from error
