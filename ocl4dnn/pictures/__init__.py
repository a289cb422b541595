"""Pictures are decoded and made into the input of a net."""
