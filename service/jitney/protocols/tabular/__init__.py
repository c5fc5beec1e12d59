"""Tables with named columns, as JSON and CSV spell them."""
