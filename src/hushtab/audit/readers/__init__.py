"""Reading the tables, people and means that an audit is given."""
