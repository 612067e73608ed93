"""From a study file to the trials that it wants: grids and searches. Imports no Ray."""
