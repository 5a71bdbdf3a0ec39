"""The ways in: text, argv, absl, the environment and the config file. Each yields DebugOptions."""
