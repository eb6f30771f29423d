"""The master's part in the batches of Salt 3008."""
