"""The exact search of a catalogue under linear scores."""
