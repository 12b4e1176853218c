"""Object storage for snapshots and data sets, in a directory or an S3 bucket."""
