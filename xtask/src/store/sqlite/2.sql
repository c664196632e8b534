-- The runs that this store started. Only their records can grant a replay what they had.
CREATE TABLE own_runs (id TEXT PRIMARY KEY) WITHOUT ROWID;
