//! What is to be done, worked out as plain data before anything is done.

pub mod clean_room;
pub mod cloudflare;
pub mod delta;
pub mod gate;
pub mod images;
pub mod installation;
pub mod overlay;
pub mod retention;
