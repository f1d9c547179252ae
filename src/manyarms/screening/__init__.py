"""Tables in, plates out: one path for `suggest` and for campaigns."""
