"""The rule that decides which results of a search are listed as matches.

A search always returns its nearest files. Those with the verdict `similar` are usually unrelated
to the query, so reports set them apart, and say "no match" if there are no others.
"""

from collections.abc import Iterable
from typing import NamedTuple

from resight.api.search_options import SearchOptions
from resight.records import Match


class Listing(NamedTuple):
    matches: list[Match]
    similar: list[Match]  # results that are set apart


def split_matches(results: Iterable[Match], options: SearchOptions) -> Listing:
    """Split the `results` of a search with `options`, preserving their order.

    Nothing is set apart if the user asked for a plain ranking: without verification, by one
    similarity measure, or with the verdict "similar".
    """
    is_ranking = not options.verify or bool(options.similarity) or options.verdict == "similar"
    listing = Listing(matches=[], similar=[])
    for result in results:
        if is_ranking or result.verdict != "similar":
            listing.matches.append(result)
        else:
            listing.similar.append(result)
    return listing
