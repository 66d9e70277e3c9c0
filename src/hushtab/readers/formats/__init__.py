"""One module for each file format, each giving batches of raw cells."""
