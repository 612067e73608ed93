"""From a folder, in whichever layout it has, to a `Listing`. docs/data.md states the rules."""
