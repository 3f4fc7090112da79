"""The parts of MR scans, their sidecars, and the pairing of magnitude and phase."""
