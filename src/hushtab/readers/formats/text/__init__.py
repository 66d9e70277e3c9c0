"""Files of text: delimited, fixed-width and JSON."""
