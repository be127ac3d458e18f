"""Datasets as people write them, unedited in torch's loader and in Stoker's."""
