"""The noise of an MR scan, measured on that scan."""
