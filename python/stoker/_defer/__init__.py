"""While a loader runs the user's Python, the core does its pixel work and reads ahead for it."""
