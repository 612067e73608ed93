"""Trials on Ray Tune: the trainable, the cluster and the driver."""
