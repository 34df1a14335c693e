"""Search a library: embed the query, retrieve candidates, verify them and rank the matches.

A *content* is the media that all files with the same bytes share. A *sample* is a frame that has
a vector. The *query* is what is searched for, and the *target* is a content that it is compared
with. `pipeline` is the entry point.
"""
