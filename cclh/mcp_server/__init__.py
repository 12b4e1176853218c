"""The Model Context Protocol server: read-only tools through which an assistant uses cclh."""
