"""The global random generators, while the user's code runs inside a loader."""
