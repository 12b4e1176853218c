"""Geometry for the SVG charts and graphs in reports."""
