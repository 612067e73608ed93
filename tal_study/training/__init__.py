"""The one training loop, and a trial as a stream of its results."""
