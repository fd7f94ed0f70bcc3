"""Fits a model of a server to what was measured on it, and runs that model at loads that were not. No I/O.

`observe` takes what a fit needs from a fold, `fit` finds the costs and the limits, and `predict`, `capacity` and
`effects` run the simulator's scheduler with them through the same fold as a real run.
"""
