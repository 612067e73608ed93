"""Many trials: study files, grids and searches on Ray Tune, mirrored to Optuna and MLflow."""
