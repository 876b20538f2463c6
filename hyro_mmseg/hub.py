"""Files from the Hugging Face hub. A file that is in the cache costs no request."""

from collections.abc import Sequence
from pathlib import Path

from hyro_mmseg.errors import DownloadError, reason


def find_cached(repo: str, filenames: Sequence[str], repo_type: str = 'model') -> Path | None:
    """The local path of the first of ``filenames`` that is in the hub's cache."""
    import huggingface_hub as hub

    for filename in filenames:
        try:
            cached = hub.try_to_load_from_cache(repo, filename, repo_type=repo_type)
        except ValueError:  # No repository can have that name.
            return None
        if isinstance(cached, str):
            return Path(cached)
    return None


def fetch(repo: str, filename: str | Sequence[str], remedy: str, repo_type: str = 'model') -> Path:
    """The local path of a hub file, downloaded unless the cache has it.

    Retries and time-outs are those of the hub's client.

    Args:
        filename: Of several, the first that the repository has.
        remedy: Ends the error message, and tells the user how to name local weights instead.
    """
    import huggingface_hub as hub

    first, *others = [filename] if isinstance(filename, str) else filename
    if cached := find_cached(repo, [first, *others], repo_type):
        return cached
    try:
        return Path(hub.hf_hub_download(repo, first, repo_type=repo_type))
    except Exception as error:  # The hub's HTTP client, and so its errors, vary by release.
        response = getattr(error, 'response', None)
        if others and getattr(response, 'status_code', None) == 404:
            return fetch(repo, others, remedy, repo_type)
        # For a failed connection the client's own message is general, and its cause is exact.
        cause = error if response is not None else error.__cause__ or error
        raise DownloadError(
            f'Could not download {first} from the Hugging Face repository {repo} '
            f'({reason(cause)}). {remedy}'
        ) from error
