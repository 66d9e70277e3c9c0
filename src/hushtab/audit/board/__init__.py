"""The confidential pack that a review board reads beside a release."""
