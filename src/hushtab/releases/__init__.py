"""The Release, its folder and its report. Everything here is safe to publish."""
