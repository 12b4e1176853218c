"""Time series and transitions extracted from a snapshot. They need no onset."""
