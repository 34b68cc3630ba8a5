"""Measurements of accuracy and speed. Run each module with `python -m` from the root of the checkout."""
