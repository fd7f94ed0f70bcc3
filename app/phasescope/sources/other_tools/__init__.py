"""The results of other load testers, read in phasescope's own terms."""
