"""`fit_mixture`: the user's arguments, the run, its checks and its result, around `jaxbolfi.mixture`."""
