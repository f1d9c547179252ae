"""The inner loops of `manyarms.theory`."""
