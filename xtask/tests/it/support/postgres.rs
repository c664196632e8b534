//! A PostgreSQL of a test's own, with a password and TLS.

use std::path::{Path, PathBuf};

use super::World;
use super::servers::free_port;

pub const PASSWORD: &str = "the-stores-password";
/// Set to a server's URL, it gives every world a database there as its store.
pub const FOR_EVERY_WORLD: &str = "SANDCAST_TEST_POSTGRES";

pub struct Postgres {
    files: World,
    /// With no database.
    pub url: String,
}

/// Debian keeps them off the path.
pub fn programs() -> Option<PathBuf> {
    let versions = std::fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
    versions.map(|version| version.path().join("bin")).find(|folder| folder.join("initdb").exists())
}

/// Gives its URL.
pub fn new_database(server: &str) -> String {
    let name = format!("d{}", sandcast_core::host::unique_id().replace('-', ""));
    let (place, query) = server.split_once('?').unwrap_or((server, ""));
    duct::cmd!("psql", "--quiet", format!("{place}/postgres"), "-c", format!("CREATE DATABASE {name}"))
        .run()
        .unwrap();
    format!("{place}/{name}?{query}")
}

impl Postgres {
    /// `certificates` is a folder with `tls.crt` and `tls.key` for the address.
    pub fn start(address: &str, certificates: &Path) -> Self {
        let (files, port) = (World::new(), free_port());
        files.write("password", PASSWORD);
        let own = Self { files, url: format!("postgres://sandcast:{PASSWORD}@{address}:{port}") };
        own.files.sh(&format!(
            "cp '{0}/tls.crt' '{0}/tls.key' . && chmod 600 tls.key && chmod 755 .. && if [ $(id -u) = 0 ]; then chown -R nobody .; fi",
            certificates.display()
        ));
        own.run("initdb --no-sync --username sandcast --pwfile password --encoding UTF8 --locale C data");
        own.files.write("data/pg_hba.conf", "host all all all scram-sha-256\n");
        let settings = format!(
            "listen_addresses = '{address}'\nport = {port}\nunix_socket_directories = ''\nfsync = off\nmax_connections = 300\n\
             ssl = on\nssl_cert_file = '../tls.crt'\nssl_key_file = '../tls.key'\n"
        );
        own.files.write("data/postgresql.conf", settings);
        own.resume();
        own
    }

    /// As a crash would.
    pub fn stop(&self) {
        self.run("pg_ctl --pgdata data --mode immediate stop");
    }

    pub fn resume(&self) {
        self.run("pg_ctl --pgdata data --log log start");
    }

    /// PostgreSQL refuses to be root.
    fn run(&self, command: &str) {
        let unprivileged =
            "[ $(id -u) != 0 ] || set -- setpriv --reuid nobody --regid nogroup --clear-groups";
        self.files.sh(&format!("{unprivileged}; \"$@\" {}/{command}", programs().unwrap().display()));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if self.files.path("data/postmaster.pid").exists() {
            self.stop();
        }
    }
}
