"""The incident console: a web server on loopback that shows what other packages compute."""
