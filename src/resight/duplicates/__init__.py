"""Find the copies within a library, or between a directory and a library, and group them.

`finder` is the entry point. It works in three stages:

1. `self_join` or `cross_search` proposes pairs of contents, and `pair_scheduler` verifies them.
   A *content* (`ContentRef`) is the media that all files with the same bytes share. A verified
   pair is a *link* (`CopyLink`).
2. `file_status` inspects the files of each linked content on disk (`ContentStatus`).
3. `grouping` splits the contents into *families* of whole copies. In each, `keeper_selection`
   finds the *spare* files, which can be removed because their *keeper* has everything that they
   have. `versions` lists the whole copies that must all be retained.
"""
