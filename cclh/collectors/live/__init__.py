"""Collection with a user's kubeconfig, for the command line, the console and the MCP server."""
