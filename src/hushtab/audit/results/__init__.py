"""What an audit gives back, and its page."""
