"""Presentation of results: text, CSV rows, HTML reports, notebook HTML and OpenTimelineIO."""
