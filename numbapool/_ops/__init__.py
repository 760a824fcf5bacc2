"""The operations: a record for each, with its forward pass and its gradient."""
