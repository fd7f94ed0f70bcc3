"""Several replicas behind one address: which had each request, their figures, and one answer for all of them.

`log`, `placing`, `parts`, `prefixes` and `presence` are part of the fold. `reading` makes figures of what they counted,
with the code that does so for one server, and `problems` and `answer` compare the replicas.
"""
