"""Results and progress, to files and the terminal."""
