"""What is in effect now: the process's flags, the scopes over them, and their way into XLA."""
