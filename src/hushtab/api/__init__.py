"""The jobs that users run. Each joins data, a ledger and a mechanism."""
