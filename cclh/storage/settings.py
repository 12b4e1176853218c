"""The location and retention settings of the snapshot store."""

from pathlib import Path

from pydantic import Field

from cclh.utils.schema import SettingsModel


class BucketSettings(SettingsModel):
    """An S3 bucket. `secret_dir` contains its credentials, and optionally `ca.crt`."""

    bucket: str = Field(min_length=1)
    prefix: str = "cclh"
    region: str = "us-east-1"
    endpoint: str = ""
    secret_dir: Path


class RetentionSettings(SettingsModel):
    """The maximum age of unlabeled snapshots, and the storage size that triggers deletion."""

    days: int = Field(default=30, ge=1, le=36500)
    megabytes: int = Field(default=4096, ge=1)
