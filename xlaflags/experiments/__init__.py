"""compare, tune and bisect: three uses of one trial mechanism."""
