"""Running a model on scans and cohorts. Never imports TensorFlow."""
