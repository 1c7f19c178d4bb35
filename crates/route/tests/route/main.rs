//! The router in a modelled world, in virtual time.

mod chaos;
mod discovery;
mod edges;
mod fallback;
mod offline;
mod pauses;
mod pool;
mod racing;
mod relay;
mod server;
mod sharing;
mod switching;
mod two_links;
mod warm_start;
mod world;
