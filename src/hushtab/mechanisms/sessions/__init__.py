"""Sessions: questions that are answered one at a time, under one budget."""
