//! Random keys that every user of the store shares. Whoever can read the store has them.

use sandcast_core::host::random;
use sandcast_core::support::{Result, json};

use super::Store;

impl Store {
    /// The key for this purpose, which is made when it is first asked for.
    pub fn shared_key(&self, purpose: &str) -> Result<[u8; 32]> {
        loop {
            if let Some(key) = self.find("SELECT entry FROM shared_keys WHERE purpose = ?", [purpose])? {
                return Ok(key);
            }
            let key: [u8; 32] = random();
            self.change(
                "INSERT INTO shared_keys VALUES (?, ?) ON CONFLICT DO NOTHING",
                [purpose, &json::compact(&key)],
            )?;
        }
    }
}
