-- `record` is the whole record as JSON. The other columns repeat what it is looked up by.
CREATE TABLE runs (
  id TEXT PRIMARY KEY,
  started_at TEXT NOT NULL,
  image TEXT NOT NULL,
  class TEXT,
  digest TEXT,
  -- The files that it started from: its snapshot if it had one, and otherwise its digest.
  start TEXT,
  owner TEXT,
  task TEXT,
  record TEXT NOT NULL
);
CREATE INDEX runs_by_time ON runs (started_at);
CREATE INDEX runs_by_image ON runs (image, started_at);
CREATE INDEX runs_by_class ON runs (class, started_at);
CREATE INDEX runs_by_digest ON runs (digest, started_at);
CREATE INDEX runs_by_start ON runs (start, started_at);
CREATE INDEX runs_by_owner ON runs (owner, started_at);
CREATE INDEX runs_by_task ON runs (task, started_at);

-- Each image or snapshot that a run started from, with the first such run.
CREATE TABLE images (digest TEXT PRIMARY KEY, run TEXT NOT NULL, is_listed INTEGER NOT NULL);
CREATE TABLE packages (name TEXT, version TEXT, digest TEXT, PRIMARY KEY (name, version, digest)) WITHOUT ROWID;

CREATE TABLE frozen (shelf TEXT, name TEXT, entry TEXT NOT NULL, PRIMARY KEY (shelf, name));
-- The id of everything that was ever frozen, so that `prune` knows it for this store's.
CREATE TABLE made (id TEXT PRIMARY KEY);
