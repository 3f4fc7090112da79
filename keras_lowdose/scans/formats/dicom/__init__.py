"""DICOM files to series and back."""
