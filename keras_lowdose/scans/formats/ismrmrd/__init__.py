"""ISMRMRD images to series and back."""
