"""Lower-dose twins, phantoms and varied training pairs. Never imports TensorFlow."""
