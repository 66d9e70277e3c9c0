"""What comes before the tables: finding levels and limits, and sharing among entities."""
