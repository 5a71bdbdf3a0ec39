"""The only code that touches private names of jax and jaxlib."""
