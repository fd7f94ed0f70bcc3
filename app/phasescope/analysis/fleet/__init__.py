"""Several replicas behind one address: which had each request, their figures, and one answer for all of them.

`log` is the fold's part. `reading` makes figures of what it counted, with the code that does so for one server.
`answer` then compares the replicas.
"""
