"""Moving measured tables to the nearest ones that real data could have."""
