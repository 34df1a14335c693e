"""Move spare files aside, and put them back. Nothing else in resight touches a user's media."""
