"""A fake of Loki, which cannot be installed from Debian or conda-forge.

It serves the log files of the lab's pods, and pushed lines, through the query part of Loki's HTTP
API. Its tests compare it with responses recorded from Loki 3.4, and with `logcli`.
"""
