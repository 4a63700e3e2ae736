"""Table files and model files."""
