"""The trainer: losses, networks, methods and the one training loop."""
