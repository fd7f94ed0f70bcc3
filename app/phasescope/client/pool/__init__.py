"""The main process's end of its workers."""
