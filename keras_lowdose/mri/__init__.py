"""Zero-shot MRI denoising: the noise model, the networks and their fit."""
