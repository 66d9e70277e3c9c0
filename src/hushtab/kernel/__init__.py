"""The privacy kernel: it converts the budget, charges it and draws the noise. It reads no spec."""
