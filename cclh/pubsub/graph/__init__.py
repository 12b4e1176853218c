"""The schema, loader, validation and generator of pub-sub graphs."""
