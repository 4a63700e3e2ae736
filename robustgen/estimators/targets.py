"""Moved to `robustgen.tasks.labels`."""

from robustgen.tasks.labels import as_labels, classes_of, codes_of

__all__ = ["as_labels", "classes_of", "codes_of"]
