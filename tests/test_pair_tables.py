"""Pair tables give the same pairs however they were saved, or an error that names the cause."""

import math
from pathlib import Path

import pandas as pd
import pytest

from resight import Span, UsageError
from resight.evaluation.name_resolution import NameResolver
from resight.evaluation.pair_tables import read_pairs

FILE_STEMS = "0", "1", "2", "3", "p", "q", "r", "s", "é", "Łódź", "река"
WHOLE_FILE = Span(0, math.inf)


@pytest.fixture
def read_table(tmp_path):
    """Return a function that saves a table as text, and reads it as `train --pairs` does."""
    resolver = NameResolver(Path(f"/media/{stem}.mp4") for stem in FILE_STEMS)

    def save_and_read(text, encoding="utf-8"):
        path = tmp_path / "pairs.csv"
        path.write_bytes(text.encode(encoding))
        return read_pairs(path, resolver, read_times=True)

    return save_and_read


def list_stems(pairs):
    return [(pair.query.path.stem, pair.match.path.stem) for pair in pairs]


@pytest.mark.parametrize("options", [{}, {"header": False}, {"index_label": "id"}, {"sep": ";"}])
def test_row_numbers_of_pandas_are_not_file_names(read_table, options):
    frame = pd.DataFrame({"query": ["p.mp4", "r.mp4"], "match": ["q.mp4", "s.mp4"]})

    assert list_stems(read_table(frame.to_csv(**options))) == [("p", "q"), ("r", "s")]


@pytest.mark.parametrize(
    "text",
    [
        ",query,match\n0,3,2\n1,1,0\n",
        '"query" "match"\n"1" "3" "2"\n"2" "1" "0"\n',
        "3,2\n1,0\n",
        "label,match,query\n1,2,3\n0,1,3\n1,0,1\n",
    ],
)
def test_numbers_can_be_file_names(read_table, text):
    assert list_stems(read_table(text)) == [("3", "2"), ("1", "0")]


@pytest.mark.parametrize(
    "text",
    [
        "query,match,label\np,q,1\np,r,0\n",
        "query;match;Relevant\np;q;TRUE\np;r;FALSE\n",
        "query,relevant,relevance\np,q,2.0\np,r,-1\n",
        "Pairs\n\nevent,from,to,isRelevant\nfire,p,q,yes\nfire,p,r,no\n2 rows\n",
        "query,match,notes,score\np,q,cropped,0.9\nquery,match,notes,score\n",
    ],
)
def test_only_related_rows_are_pairs(read_table, text):
    [pair] = read_table(text)

    assert list_stems([pair]) == [("p", "q")]
    assert pair.query.span == pair.match.span == WHOLE_FILE


@pytest.mark.parametrize(
    "text",
    [
        "p,q,1,2,3,4\n",
        "a,b,s1,e1,s2,e2\np,q,1,2,3,4\n",
        "video_a,video_b,start_a,start_b,end_a,end_b\np,q,1,3,2,4\n",
        "first,second,end_b,start_b,end_a,start_a\np,q,4,3,2,1\n",
        "video1,start,end,video2,start.1,end.1\np,1,2,q,3,4\n",
        "video1,start,end,video2,start,end\np,1,2,q,3,4\n",
        "ref_id,query_id,ref_start,ref_end,query_start,query_end\nq,p,3,4,1,2\n",
        "Query,Match,matchStart,matchEnd,Start,End\np,q,0:03,0:04,0:01,0:02\n",
        "query,match,end_a,start_a,end_b,start_b\n,,sec,sec,sec,sec\np,q,2,1,4,3\n",
        "match,query,t1,t2,t3,t4\nq,p,3,4,1,2\n",
    ],
)
def test_times_are_read_by_their_titles_or_in_vcdb_order(read_table, text):
    [pair] = read_table(text)

    assert pair.query == ("p", Path("/media/p.mp4"), Span(1, 2))
    assert pair.match == ("q", Path("/media/q.mp4"), Span(3, 4))


def test_empty_time_leaves_only_that_end_open(read_table):
    pairs = read_table("p,q,1,2,3,4\nr,s,,2,3,\n")

    assert (pairs[1].query.span, pairs[1].match.span) == (Span(0, 2), Span(3, math.inf))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p,q,1\np,r,0\n", "column 3 holds '0'"),
        ("query,match,same\np,q,yes\np,r,no\n", "title 'label'"),
        ("query,match,label\np,q,1\np,r,\n", "line 3: the label ''"),
        ("query,match,label\np,q,0\n", "every row"),
        ("query,match1,match2\np,q,r\n", "third file"),
        ("p,q,2,3,4\n", "times in columns 3, 4, 5"),
        ("query,match,start,end\np,q,1,2\n", "ambiguous"),
        ("a,b,start_a,start_b,duration\np,q,1,3,1\n", "ambiguous"),
        ("a,b,start_frame_a,end_frame_a\np,q,25,50\n", "not in seconds"),
        ("p,q\nr\n", "line 2: expected two files"),
    ],
)
def test_ambiguous_table_is_refused_with_its_cause(read_table, text, message):
    with pytest.raises(UsageError, match=message):
        read_table(text)


@pytest.mark.parametrize("text", ["é,p", "é,p\n", "é;p\r\n", "é.mp4,p.mp4\n", "É.mp4\tp.mp4\r\n"])
def test_short_table_in_windows_1252_is_read(read_table, text):
    assert list_stems(read_table(text, "cp1252")) == [("é", "p")]


@pytest.mark.parametrize(("stem", "encoding"), [("Łódź", "cp1250"), ("река", "cp1251")])
def test_name_in_another_code_page_is_refused(read_table, stem, encoding):
    text = f"p.mp4,{stem}.mp4\n"

    assert list_stems(read_table(text)) == [("p", stem)]
    with pytest.raises(UsageError, match="UTF-8"):
        read_table(text, encoding)
