"""DataLoader, and what it tells about itself."""
