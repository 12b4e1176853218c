"""Fault injection. A fault affects its target, and `FaultPropagation` derives the consequences."""
