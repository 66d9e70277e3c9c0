"""The confidential report that a review board reads before it approves a release."""
