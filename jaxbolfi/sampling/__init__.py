"""Draws from a log density."""
