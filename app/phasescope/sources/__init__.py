"""What results are read from: recordings, the results of other tools, and saved models."""
