"""Profiles, dumps, graphs and reports."""
