"""The probe: each phase alone on the idle server, and then a few short levels of load."""
