//! The transport over a simulated link. Virtual time is exact, so these tests may assert on it.

mod admission;
mod app;
mod crowds;
mod faults;
mod handshake;
mod hello;
mod keep_alive;
mod measure;
mod mtu;
mod multipath;
mod paths;
mod radios;
mod repair;
mod sharing;
mod speed;
mod thrift;
mod tls;
mod tunnels;
mod uploads;
mod world;
