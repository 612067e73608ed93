"""The MLflow and Optuna stores, both filled from the study folder."""
