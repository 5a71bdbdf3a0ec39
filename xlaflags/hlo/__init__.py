"""Loading modules in any of XLA's formats, and reading their shapes."""
