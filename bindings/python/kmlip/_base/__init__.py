"""What the whole package shares: the compiled library, records, stored files and the self-check."""
