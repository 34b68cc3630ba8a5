"""Other libraries on the same problems. These modules run in the peers' own environments, without JAX."""
