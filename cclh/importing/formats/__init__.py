"""Recognizes the formats of exported files, and parses each into `ExportedData`."""
