//! Ullage among other brokers: moving a store in and out, sharing topics, accounts and TLS.

mod acl;
mod assignments;
mod controller;
mod kit;
mod migration;
mod name_servers;
mod namesrv;
mod network;
mod pop_groups;
mod reload;
mod replication;
mod round_trip;
mod takeover;
mod tls;
mod trial;
mod users;
