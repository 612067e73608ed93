"""The study folder: its format, and the tables derived from it. Imports no torch."""
