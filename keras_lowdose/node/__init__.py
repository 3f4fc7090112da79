"""The DICOM node. Never imports TensorFlow."""
