"""The evaluator in Python: `kmlip.Potential`, its file, and the export of models to it."""
