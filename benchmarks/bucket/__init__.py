"""Training from an object store that answers each request late."""
