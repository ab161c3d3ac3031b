//! What a broker shows before any group reads from it: its addresses, and the first commands.

use maud::{Markup, html};

use super::parts::command;
use crate::config::Settings;
use crate::http::neighbours::name_servers;
use crate::shell::word;

pub(super) fn section(settings: &Settings) -> Markup {
    let at = |port: u16| format!("{}:{port}", settings.advertised_host);
    let name_servers = name_servers(settings);
    let steps = [
        ("Send a message", "send orders hello"),
        ("Read it, as a group", "consume orders --group billing"),
        ("See every backlog", "lag"),
    ];
    html! {
        div #welcome .pair {
            section {
                h2 { "Get started" }
                p.quiet { "No group reads a topic yet. Each appears here once it does." }
                dl.steps {
                    @for (purpose, words) in steps {
                        dt { (purpose) }
                        dd { (command(&format!("ullage {words} -n {}", word(&name_servers)))) }
                    }
                }
            }
            section {
                h2 { "Addresses" }
                dl.facts {
                    dt { "Name server" }
                    dd { code { (name_servers) } p.quiet { "Give RocketMQ's clients this as namesrvAddr." } }
                    @if settings.grpc_port != 0 {
                        dt { "gRPC" }
                        dd { code { (at(settings.grpc_port)) } p.quiet { "Give the gRPC SDKs this as their endpoint." } }
                    }
                    dt { "Broker" }
                    dd { code { (settings.advertised_address()) } p.quiet { "Clients are sent here, and must reach it." } }
                    @if let Some(address) = &settings.outside.address {
                        dt { "From outside" }
                        dd {
                            code { (address) }
                            @if let Some(port) = settings.outside.namesrv_port {
                                p.quiet { "Clients are sent here if they ask the name server at its port " (port) "." }
                            }
                        }
                    }
                }
                @if settings.bind_address.to_canonical().is_loopback() {
                    p.quiet { "It listens on this host only. Set brokerIP1 to serve other machines." }
                }
                @if settings.security.has_acl() {
                    p.quiet { "Access control is on, so commands need ULLAGE_ACCESS_KEY and ULLAGE_SECRET_KEY." }
                }
            }
        }
    }
}
