"""Reads the keys of a mounted Kubernetes Secret."""

from pathlib import Path

from cclh import errors


def read_secret(directory: Path, key: str) -> str:
    """Return the stripped value of `key` in the Secret that is mounted at `directory`.

    Do not cache the result: the Secret may be rotated. Raises InputError if the value is missing or
    empty.
    """
    try:
        value = (directory / key).read_text("utf-8-sig").strip()
    except OSError, UnicodeError:
        value = ""
    if not value:
        raise errors.InputError(
            f"the Secret mounted at {directory} holds no text under the key {key!r}",
            reason="SecretMissing",
        )
    return value
