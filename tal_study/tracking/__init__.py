"""The MLflow and Optuna stores, both derived from the study folder."""
