-- Each package also as advisories name it. `images.is_listed` is 2 once an image's packages are here.
CREATE TABLE subjects (
  name TEXT,
  version TEXT,
  digest TEXT,
  -- Such as Debian:12 or PyPI; empty for a kind that has no advisories.
  release TEXT,
  -- Whether advisories are matched against this row, and not against its source or the package that ships it.
  is_audited INTEGER,
  PRIMARY KEY (name, version, digest, release, is_audited)
) WITHOUT ROWID;
CREATE INDEX subjects_by_release ON subjects (release);
