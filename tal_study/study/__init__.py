"""From a study file to trials on Ray Tune."""
