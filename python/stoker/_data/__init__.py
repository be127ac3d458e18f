"""Datasets: Stoker's own, and how much of any other the core can take over."""
