"""Classifiers, generators and critics."""
