//! The gRPC front end, through tonic's client and through bare HTTP/2.

mod access;
mod brokers;
mod consuming;
mod definition;
mod groups;
mod input;
mod kit;
mod ports;
mod sending;
