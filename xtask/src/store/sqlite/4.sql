-- Every container that this store has made and not yet removed. `entry` is the whole sandbox as JSON.
CREATE TABLE sandboxes (name TEXT PRIMARY KEY, entry TEXT NOT NULL);
CREATE INDEX sandboxes_by_run ON sandboxes (entry ->> 'run');
CREATE INDEX sandboxes_by_state ON sandboxes (entry ->> 'state');
CREATE TABLE pools (key TEXT PRIMARY KEY, entry TEXT NOT NULL);

-- The number gives the order in which they happened.
CREATE TABLE events (number INTEGER PRIMARY KEY, run TEXT NOT NULL, entry TEXT NOT NULL);
CREATE INDEX events_by_run ON events (run, number);

-- Whether the run's workspace was copied without what git ignores, so that a replay gets the same files.
ALTER TABLE own_runs ADD COLUMN is_unignored INTEGER NOT NULL DEFAULT 0;

-- The sandboxes that last under a name, whether or not they have a container. `entry` is the whole of one as JSON.
CREATE TABLE named (
  name TEXT PRIMARY KEY,
  entry TEXT NOT NULL,
  has_been_ready INTEGER NOT NULL,
  -- The keeper that supervises it, and whether that has anything to do for it.
  keeper TEXT,
  has_news INTEGER NOT NULL,
  -- These are set only for a sandbox of a server's.
  owner TEXT,
  started_at TEXT,
  due_at TEXT,
  takes_place INTEGER NOT NULL
);
CREATE INDEX named_unfinished ON named (name) WHERE has_been_ready = 0;
CREATE INDEX named_by_keeper ON named (keeper, has_news);
CREATE INDEX named_by_owner ON named (owner, started_at);
CREATE INDEX named_by_due ON named (due_at);
CREATE INDEX named_by_place ON named (takes_place, keeper);

-- What a server's clients have built or saved, to start sandboxes from.
CREATE TABLE templates (id TEXT PRIMARY KEY, owner TEXT NOT NULL, entry TEXT NOT NULL);
CREATE INDEX templates_by_owner ON templates (owner);

-- Random keys that every user of this store shares.
CREATE TABLE shared_keys (purpose TEXT PRIMARY KEY, entry TEXT NOT NULL);

-- Each reference by digest under which a registry has an image or a snapshot.
CREATE TABLE places (id TEXT, reference TEXT, PRIMARY KEY (id, reference));
