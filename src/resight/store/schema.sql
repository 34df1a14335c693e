-- Format 3. docs/library-format.md describes the blobs.

CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL);

-- The bytes of an image or video, independent of any path. `kind` is NULL until all of its frames
-- are stored. `damage` says why it was read only in part.
CREATE TABLE contents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sha256 BLOB NOT NULL UNIQUE,
    kind TEXT CHECK (kind IN ('image', 'video')),
    width INTEGER,
    height INTEGER,
    duration REAL,
    captured TEXT,
    damage TEXT
);

CREATE INDEX damaged_contents ON contents (id) WHERE damage IS NOT NULL;

-- `stamp` is the stat signature. A file that was skipped has a `problem` and no `content`.
CREATE TABLE files (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    path BLOB NOT NULL UNIQUE,
    size INTEGER NOT NULL,
    stamp TEXT NOT NULL,
    inode TEXT NOT NULL,
    content INTEGER REFERENCES contents,
    problem TEXT,
    vanished INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX files_by_content ON files (content);
CREATE INDEX files_by_inode ON files (inode);

-- Directories at which a scan has seen another file system mounted.
CREATE TABLE drives (path BLOB PRIMARY KEY) WITHOUT ROWID;

-- The indexed files, which searches can return.
CREATE VIEW items AS
    SELECT files.id, path, size, content, sha256, kind, width, height, duration, captured, damage
    FROM files JOIN contents ON contents.id = content
    WHERE kind IS NOT NULL AND NOT vanished;

-- One chunk for each stored minute of a content. Its `frames` frames have consecutive ids from
-- `first`.
CREATE TABLE pieces (
    content INTEGER NOT NULL REFERENCES contents ON DELETE CASCADE,
    minute INTEGER NOT NULL,
    first INTEGER NOT NULL,
    frames INTEGER NOT NULL,
    PRIMARY KEY (content, minute)
) WITHOUT ROWID;

-- Ids are never reused, so the id range of an index segment stays valid.
CREATE TABLE frames (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    content INTEGER NOT NULL REFERENCES contents ON DELETE CASCADE,
    time REAL NOT NULL,
    vector BLOB NOT NULL
);
CREATE INDEX frames_by_time ON frames (content, time);

CREATE TABLE thumbnails (
    id INTEGER PRIMARY KEY REFERENCES frames ON DELETE CASCADE,
    x REAL NOT NULL,
    y REAL NOT NULL,
    width REAL NOT NULL,
    height REAL NOT NULL,
    jpeg BLOB NOT NULL
);

CREATE TABLE cells (id INTEGER PRIMARY KEY REFERENCES frames ON DELETE CASCADE, data BLOB NOT NULL);

-- The user's decisions about a file, a directory or two files. `first` and `second` are SHA-256
-- digests. An absent value, such as a directory's digest, is an empty blob.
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

-- The gitignore patterns of each indexed directory, in the order given.
CREATE TABLE exclusions (
    id INTEGER PRIMARY KEY,
    folder BLOB NOT NULL,
    pattern BLOB NOT NULL,
    UNIQUE (folder, pattern)
);

-- One vector for each video, derived from its frames by the library's temporal encoder.
CREATE TABLE videos (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    content INTEGER NOT NULL UNIQUE REFERENCES contents ON DELETE CASCADE,
    vector BLOB NOT NULL
);

-- The files of the vector indexes. `source` is the table that a segment indexes.
CREATE TABLE segments (
    source TEXT NOT NULL,
    name TEXT PRIMARY KEY,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    rows INTEGER NOT NULL,
    removed INTEGER NOT NULL,
    stamp TEXT NOT NULL
) WITHOUT ROWID;

CREATE TRIGGER frame_removed AFTER DELETE ON frames BEGIN
    UPDATE segments SET removed = removed + 1
    WHERE source = 'frames' AND old.id BETWEEN first AND last;
END;

CREATE TRIGGER cells_removed AFTER DELETE ON cells BEGIN
    UPDATE segments SET removed = removed + 1
    WHERE source = 'cells' AND old.id BETWEEN first AND last;
END;

CREATE TRIGGER video_removed AFTER DELETE ON videos BEGIN
    UPDATE segments SET removed = removed + 1
    WHERE source = 'videos' AND old.id BETWEEN first AND last;
END;

-- The vision-language vector of a frame, derived from its thumbnail. `content` and `time` repeat
-- the frame's. The setting "semantic model" enables the table.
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

-- An older frame can gain its vector later, so its segment and those after it are built again.
CREATE TRIGGER semantic_vector_added AFTER INSERT ON semantic_vectors BEGIN
    DELETE FROM segments WHERE source = 'semantic_vectors' AND last >= new.id;
END;

-- The fingerprints of each video whose audio has been read. `peaks` is empty if it has no usable
-- track. A track's positions in the audio index end at its id, so ids are not consecutive.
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

-- One vector for each image or video, derived from its semantic vectors by the library's semantic
-- encoder. It is deleted whenever those change.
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
