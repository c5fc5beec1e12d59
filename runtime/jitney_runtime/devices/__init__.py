"""Finding devices, and running graphs on them."""
