"""NIfTI files to series and back."""
