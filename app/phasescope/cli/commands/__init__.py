"""One file for each command. It is imported only when its command is named, so that the others start quickly."""
