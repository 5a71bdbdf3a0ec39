"""Runs a module or a function on a device: fake data, devices, execution and checks."""
