"""Typed settings: how they are declared and parsed, and the named protocols."""
