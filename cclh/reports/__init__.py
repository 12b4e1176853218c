"""Renders a diagnosis as one self-contained HTML or Markdown document without scripts."""
