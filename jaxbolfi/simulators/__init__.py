"""Running the user's code: compiled by JAX, as ordinary Python, or as a program."""
