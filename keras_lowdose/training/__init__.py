"""From scans to a model folder: prepare, fit and save."""
