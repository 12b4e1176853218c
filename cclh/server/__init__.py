"""HTTP routes that serve reports and snapshots to users."""
