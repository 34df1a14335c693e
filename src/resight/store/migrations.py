"""SQL scripts that migrate a library to the next format, keyed by the format that they start from.

A released script never changes, even if `schema.sql` does.
"""

# The first path of the content whose hash is in the given column, or an empty blob.
_PATH_OF = """coalesce((SELECT min(path) FROM files JOIN contents ON contents.id = content
    WHERE sha256 = {}), x'')"""
# The table `distinct_pairs` of format 1, as rows of `decisions`.
DECISIONS_OF_FORMAT_1 = f"""
    SELECT row_number() OVER (ORDER BY first, second), 'not a duplicate',
        first, {_PATH_OF.format("first")}, second, {_PATH_OF.format("second")}
    FROM distinct_pairs"""

MIGRATIONS = {
    1: f"""
    CREATE TABLE decisions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        kind TEXT NOT NULL,
        first BLOB NOT NULL,
        first_path BLOB NOT NULL,
        second BLOB NOT NULL,
        second_path BLOB NOT NULL,
        UNIQUE (kind, first, first_path, second, second_path)
    );
    CREATE INDEX decisions_by_first_path ON decisions (first_path);
    CREATE INDEX decisions_by_second_path ON decisions (second_path);
    CREATE TABLE exclusions (
        id INTEGER PRIMARY KEY,
        folder BLOB NOT NULL,
        pattern BLOB NOT NULL,
        UNIQUE (folder, pattern)
    );
    INSERT INTO decisions {DECISIONS_OF_FORMAT_1};
    DROP TABLE distinct_pairs;
    """,
    2: """
    CREATE TABLE semantic_vectors (
        id INTEGER PRIMARY KEY REFERENCES frames ON DELETE CASCADE,
        content INTEGER NOT NULL,
        time REAL NOT NULL,
        vector BLOB NOT NULL
    );
    CREATE INDEX semantic_vectors_by_content ON semantic_vectors (content);
    CREATE TRIGGER semantic_vector_removed AFTER DELETE ON semantic_vectors BEGIN
        UPDATE segments SET removed = removed + 1
        WHERE source = 'semantic_vectors' AND old.id BETWEEN first AND last;
        DELETE FROM settings WHERE name = 'semantic complete';
    END;
    CREATE TRIGGER semantic_vector_added AFTER INSERT ON semantic_vectors BEGIN
        DELETE FROM segments WHERE source = 'semantic_vectors' AND last >= new.id;
    END;
    CREATE TABLE audio_tracks (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        content INTEGER NOT NULL UNIQUE REFERENCES contents ON DELETE CASCADE,
        duration REAL NOT NULL,
        peaks BLOB NOT NULL
    );
    CREATE TRIGGER audio_track_removed AFTER DELETE ON audio_tracks BEGIN
        UPDATE segments SET removed = removed + length(old.peaks)
        WHERE source = 'audio_tracks' AND old.id BETWEEN first AND last;
    END;
    CREATE TABLE semantic_videos (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        content INTEGER NOT NULL UNIQUE REFERENCES contents ON DELETE CASCADE,
        vector BLOB NOT NULL
    );
    CREATE TRIGGER semantic_video_removed AFTER DELETE ON semantic_videos BEGIN
        UPDATE segments SET removed = removed + 1
        WHERE source = 'semantic_videos' AND old.id BETWEEN first AND last;
    END;
    CREATE TRIGGER semantic_video_extended AFTER INSERT ON semantic_vectors BEGIN
        DELETE FROM semantic_videos WHERE content = new.content;
    END;
    CREATE TRIGGER semantic_video_reduced AFTER DELETE ON semantic_vectors BEGIN
        DELETE FROM semantic_videos WHERE content = old.content;
    END;
    """,
}
