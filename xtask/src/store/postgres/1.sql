-- The tables are those of the SQLite store, whose files say what each column is. Times and digests sort by their bytes.
CREATE TABLE runs (
  id TEXT PRIMARY KEY,
  started_at TEXT COLLATE "C" NOT NULL,
  image TEXT NOT NULL,
  class TEXT,
  digest TEXT COLLATE "C",
  start TEXT,
  owner TEXT,
  task TEXT,
  record JSON NOT NULL
);
CREATE INDEX runs_by_time ON runs (started_at);
CREATE INDEX runs_by_image ON runs (image, started_at);
CREATE INDEX runs_by_class ON runs (class, started_at);
CREATE INDEX runs_by_digest ON runs (digest, started_at);
CREATE INDEX runs_by_start ON runs (start, started_at);
CREATE INDEX runs_by_owner ON runs (owner, started_at);
CREATE INDEX runs_by_task ON runs (task, started_at);
CREATE TABLE own_runs (id TEXT PRIMARY KEY, is_unignored INTEGER NOT NULL DEFAULT 0);

CREATE TABLE images (digest TEXT PRIMARY KEY, run TEXT NOT NULL, is_listed INTEGER NOT NULL);
CREATE TABLE packages (name TEXT, version TEXT, digest TEXT, PRIMARY KEY (name, version, digest));
CREATE TABLE subjects (
  name TEXT,
  version TEXT,
  digest TEXT,
  release TEXT,
  is_audited INTEGER,
  PRIMARY KEY (name, version, digest, release, is_audited)
);
CREATE INDEX subjects_by_release ON subjects (release);

CREATE TABLE frozen (shelf TEXT, name TEXT COLLATE "C", entry JSON NOT NULL, PRIMARY KEY (shelf, name));
CREATE TABLE made (id TEXT PRIMARY KEY);

CREATE TABLE sandboxes (name TEXT PRIMARY KEY, entry JSON NOT NULL, rowid BIGSERIAL);
CREATE INDEX sandboxes_by_run ON sandboxes ((entry ->> 'run'));
CREATE INDEX sandboxes_by_state ON sandboxes ((entry ->> 'state'));
CREATE TABLE pools (key TEXT PRIMARY KEY, entry JSON NOT NULL);

CREATE TABLE events (number BIGSERIAL PRIMARY KEY, run TEXT NOT NULL, entry TEXT NOT NULL);
CREATE INDEX events_by_run ON events (run, number);

CREATE TABLE named (
  name TEXT PRIMARY KEY,
  entry JSON NOT NULL,
  has_been_ready INTEGER NOT NULL,
  keeper TEXT,
  has_news INTEGER NOT NULL,
  owner TEXT,
  started_at TEXT COLLATE "C",
  due_at TEXT COLLATE "C",
  takes_place INTEGER NOT NULL
);
CREATE INDEX named_unfinished ON named (name) WHERE has_been_ready = 0;
CREATE INDEX named_by_keeper ON named (keeper, has_news);
CREATE INDEX named_by_owner ON named (owner, started_at);
CREATE INDEX named_by_due ON named (due_at);
CREATE INDEX named_by_place ON named (takes_place, keeper);

CREATE TABLE templates (id TEXT PRIMARY KEY, owner TEXT NOT NULL, entry JSON NOT NULL);
CREATE INDEX templates_by_owner ON templates (owner);

CREATE TABLE shared_keys (purpose TEXT PRIMARY KEY, entry TEXT NOT NULL);

CREATE TABLE places (id TEXT, reference TEXT, PRIMARY KEY (id, reference));
