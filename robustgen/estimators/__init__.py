"""The public estimators, and their model files."""
