"""Errors, files and the machine: plumbing that knows nothing of studies."""
