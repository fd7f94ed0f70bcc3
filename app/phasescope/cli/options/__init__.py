"""From the words and flags of a command line to what they ask for."""
