"""A model's settings, from wherever they are given, as one spec."""
