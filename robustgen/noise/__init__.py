"""Out-of-sample views, the noise model, the label posterior and annotator votes."""
