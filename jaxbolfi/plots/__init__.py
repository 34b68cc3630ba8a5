"""Figures. Matplotlib is imported only with these modules, which the rest of the package loads on use."""
