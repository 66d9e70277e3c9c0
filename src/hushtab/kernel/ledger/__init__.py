"""The file that keeps charges, stored answers and sessions. All its SQL is here."""
