"""Backbones, heads and frozen copies: the parts from which methods are built."""
