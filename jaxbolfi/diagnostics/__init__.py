"""Checks of a posterior: those that every inference gets, the stopping rule, and those that cost runs."""
