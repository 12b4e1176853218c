"""Where the console finds incidents: in a directory of snapshots, or in a cluster."""
