//! The transport over a simulated link. Virtual time is exact, so these tests may assert on it.

mod app;
mod measure;
mod survey;
mod tls;
mod world;
