"""When to send each request. It has no clock: workers drive it in real time, and predictions in virtual time."""
