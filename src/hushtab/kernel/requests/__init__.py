"""What may be asked of the Curator. Each request works out its own sensitivity."""
