"""Everything public and fixed before the data is read: columns, tables and privacy terms."""
