"""From files on disk to a cached data set and its stream of tasks. Imports no torch."""
