"""Post-processing: everything worked out from noisy measurements and the spec."""
