"""Packs the zoo for a machine with a GPU, and checks and times it there."""
