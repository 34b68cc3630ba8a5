"""Checks of whether a posterior can be trusted."""
