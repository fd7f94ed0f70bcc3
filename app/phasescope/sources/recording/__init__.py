"""Events to SQLite and back."""
