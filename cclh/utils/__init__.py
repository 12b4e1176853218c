"""Helpers that depend on no other cclh package except `errors`."""
