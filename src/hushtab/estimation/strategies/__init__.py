"""The matrix mechanism: choosing linear measurements (a strategy) to suit the queries.

A strategy is a Kronecker product over *parts*, each usually one column (`parts`). What the queries
ask of each part (`demands`) decides its matrices (`basis`) and the shares of the budget (`design`).
Tables are then read back from the noisy measurements (`tables`).
"""
