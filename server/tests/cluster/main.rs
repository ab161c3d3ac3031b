//! Ullage among other brokers: moving a store in and out, sharing topics, accounts and TLS.

mod acl;
mod kit;
mod migration;
mod name_servers;
mod namesrv;
mod round_trip;
mod tls;
