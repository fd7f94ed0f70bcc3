"""What the keys do. Each action gets the state, and may return a question to ask."""
