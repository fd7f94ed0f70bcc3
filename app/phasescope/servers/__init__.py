"""What is known of each inference engine, and one description of a server's settings. No I/O, no clock."""
