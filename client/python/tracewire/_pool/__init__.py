"""Spreads jobs over boards. `pool` is the public face, `schedule` decides, and `tender` does."""
