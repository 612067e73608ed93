"""Using what a trial trained: its model, and labels for new images."""
