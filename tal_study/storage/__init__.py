"""The study folder: its records, and the tables derived from them. Imports no torch."""
