"""The command line. Commands import slow modules lazily, so that `--help` is fast."""
